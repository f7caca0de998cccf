from vibroc.cli.main import main

main()
