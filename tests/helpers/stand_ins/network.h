/* Stands in for a project's network.h, so that one compiled testbench runs every network of its design.
 * It reads the same numbers from layout.txt when the program starts. They size every buffer exactly, as in a project. */
static size_t program_words, memory_beats, USED_PROGRAM_WORDS, WEIGHT_VALUES;
#undef PROGRAM_WORDS
#undef MEMORY_BEATS
#define PROGRAM_WORDS program_words
#define MEMORY_BEATS memory_beats

typedef struct {
    size_t start, count;
    const char *name;
} region_t;

static region_t *INPUTS, *OUTPUTS, *LAYERS;
static int INPUT_COUNT, OUTPUT_COUNT, LAYER_COUNT;

static size_t next_number(FILE *file) {
    size_t number;
    if (fscanf(file, "%zu", &number) != 1) abort();
    return number;
}

static region_t *next_regions(FILE *file, int *count) {
    *count = (int)next_number(file);
    region_t *regions = malloc(*count * sizeof(region_t));
    for (int index = 0; index < *count; index++) {
        regions[index].start = next_number(file);
        regions[index].count = next_number(file);
        regions[index].name = "a map";
    }
    return regions;
}

__attribute__((constructor)) static void read_layout(void) {
    FILE *file = fopen("layout.txt", "r");
    if (!file) abort();
    program_words = next_number(file);
    memory_beats = next_number(file);
    USED_PROGRAM_WORDS = next_number(file);
    WEIGHT_VALUES = next_number(file);
    INPUTS = next_regions(file, &INPUT_COUNT);
    OUTPUTS = next_regions(file, &OUTPUT_COUNT);
    LAYERS = next_regions(file, &LAYER_COUNT);
    fclose(file);
}
