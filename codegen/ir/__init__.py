"""The intermediate representation of every plant and controller, and analyses of it."""
