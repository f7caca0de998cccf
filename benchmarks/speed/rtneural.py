"""Builds a network in RTNeural, from a checkout of it that includes its modules."""

import json

import libraries

ACTIVATIONS = {"elu": "ELuActivationT", "relu": "ReLuActivationT", "tanh": "TanhActivationT"}
BUILDS = [("EIGEN", "g++"), ("XSIMD", "clang++")]


def _list_layers(shape):
    """Yield the C++ type of each layer, its loader, and the loader's prefix and further arguments."""
    sizes = [shape.window or 1] + [shape.width] * shape.layers
    for index, size in enumerate(sizes[:-1]):
        if shape.kind == "mlp":
            yield f"DenseT<float, {size}, {shape.width}>", "Dense", f"{2 * index}.", ""
            yield f"{ACTIVATIONS[shape.activation]}<float, {shape.width}>", None, "", ""
        else:
            kind = shape.kind.upper()
            yield f"{kind}LayerT<float, {size}, {shape.width}>", kind, "core.", f", true, {index}"
    yield f"DenseT<float, {sizes[-1]}, 1>", "Dense", f"{2 * shape.layers}." if shape.kind == "mlp" else "head.", ""


def build_peers(shape, net, directory, march, checkout):
    """Return, as `backends.build_peers` does, the builds of an MLP or of a streamed GRU or LSTM."""
    if checkout is None or (shape.window and shape.kind != "mlp"):
        return {}
    layers = list(_list_layers(shape))
    loads = (
        f'load{loader}<float>(weights, "{prefix}", model.get<{index}>(){arguments});'
        for index, (_, loader, prefix, arguments) in enumerate(layers)
        if loader
    )
    files = {
        "rtneural.cpp": (libraries.SOURCE_DIRECTORY / "rtneural.cpp").read_text(),
        "network.h": f"#define LAYERS {', '.join(layer[0] for layer in layers)}\n"
        f"#define INPUT_SIZE {shape.window or 1}\n#define LOAD_WEIGHTS {' '.join(loads)}\n",
    }
    (directory / "weights.json").write_text(json.dumps({key: x.tolist() for key, x in net.state_dict().items()}))
    includes = " ".join(f"-I{checkout / path}" for path in ("", "modules/Eigen", "modules/xsimd/include"))
    peers = {}
    for backend, compiler in BUILDS:
        flags = f"-std=c++17 -O3 -ffast-math -march={march} -DNDEBUG -fvisibility-inlines-hidden -w {includes}"
        flags += f" -DRTNEURAL_USE_{backend}=1 -DRTNEURAL_DEFAULT_ALIGNMENT=64 -DEIGEN_STACK_ALLOCATION_LIMIT=0"
        library = libraries.build_library(directory, files, compiler, flags)
        library.load(str(directory / "weights.json").encode())
        peers["RTNeural", f"{backend} {compiler}"] = library.run
    return peers
