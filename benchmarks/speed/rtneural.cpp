// A network in RTNeural's compile-time interface. "network.h" defines LAYERS, INPUT_SIZE and LOAD_WEIGHTS.
#include <cstring>
#include <fstream>

#include <RTNeural/RTNeural.h>

#include "network.h"

using namespace RTNeural;
static ModelT<float, INPUT_SIZE, 1, LAYERS> model;

extern "C" void load(const char *path)
{
    using namespace torch_helpers;
    const auto weights = nlohmann::json::parse(std::ifstream(path));
    LOAD_WEIGHTS
}

extern "C" void run(const float *u, float *y, int samples)
{
    alignas(64) float window[INPUT_SIZE + 16] = {};
    model.reset();
    for (int k = 0; k < samples; ++k) {
        std::memcpy(window, u + k, sizeof(float) * INPUT_SIZE); // it requires an aligned input
        y[k] = model.forward(window);
    }
}
