/* Runs the network on data/input.bin, and compares its outputs with data/expected.bin, bit for bit.
 * With --trace, it also writes every layer's result to standard output. All files are little-endian. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"
#include "network.h"

static void fail(const char *problem, const char *subject) {
    fprintf(stderr, "%s %s\n", problem, subject);
    exit(2);
}

static void read_regions(const char *path, void *base, size_t item_bytes, const region_t *regions, int count) {
    FILE *file = fopen(path, "rb");
    if (!file) fail("Run the testbench in the project's folder: cannot open", path);
    for (int index = 0; index < count; index++) {
        const region_t region = regions[index];
        if (fread((char *)base + region.start * item_bytes, item_bytes, region.count, file) != region.count)
            fail("Generate the project again: too little is in", path);
    }
    fclose(file);
}

static size_t count_differences(const value_t *values, const value_t *expected, region_t region) {
    size_t wrong = 0;
    for (size_t at = region.start; at < region.start + region.count; at++) wrong += values[at] != expected[at];
    if (wrong) fprintf(stderr, "%lu values of %s differ.\n", (unsigned long)wrong, region.name);
    return wrong;
}

int main(int argc, char **argv) {
    const int trace = argc > 1 && strcmp(argv[1], "--trace") == 0;
    const region_t words = {0, USED_PROGRAM_WORDS, ""}, weights = {0, WEIGHT_VALUES, ""};
    int32_t *program = (int32_t *)calloc(PROGRAM_WORDS, sizeof(int32_t));
    beat_t *memory = (beat_t *)calloc(MEMORY_BEATS, sizeof(beat_t));
    value_t *values = (value_t *)memory, *expected = (value_t *)calloc(MEMORY_BEATS, sizeof(beat_t));
    size_t wrong = 0;
    if (!program || !memory || !expected) fail("Out of memory for", "the maps");
    read_regions("data/program.bin", program, sizeof(int32_t), &words, 1);
    read_regions("data/weights.bin", values, sizeof(value_t), &weights, 1);
    read_regions("data/input.bin", values, sizeof(value_t), INPUTS, INPUT_COUNT);
    read_regions("data/expected.bin", expected, sizeof(value_t), OUTPUTS, OUTPUT_COUNT);

    /* One call for each layer: in co-simulation, the ports see each other's writes only between calls. */
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        ENGINE(program, memory, memory, memory, layer, 1);
        if (trace) {
            fwrite(values + LAYERS[layer].start, sizeof(value_t), LAYERS[layer].count, stdout);
            fflush(stdout);
        }
    }

    for (int output = 0; output < OUTPUT_COUNT; output++) wrong += count_differences(values, expected, OUTPUTS[output]);
    fprintf(stderr, wrong ? "FAIL\n" : "PASS\n");
    free(program);
    free(memory);
    free(expected);
    return wrong != 0;
}
