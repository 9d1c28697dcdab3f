/* A stand-in for NVIDIA's driver, enough for FFmpeg's own NVDEC code to run on.
 *
 * "Device" memory is ordinary memory. Nothing is decoded: every picture comes out as the same ramp, with grey chroma.
 * The structures follow cuda.h and cuviddec.h as far as they are read. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

atomic_long decoders_made, decoders_alive, buffers_made, buffers_alive, pictures_decoded;
long widest = 8192, refuses_to_start;

enum { HOST = 1, CHROMA_444 = 3, ERROR = 100 };

typedef struct { size_t x, y; int type; char *host, *device; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t row_bytes, rows; } Copy;
typedef struct { unsigned long width, height, surfaces; int codec, chroma; unsigned long flags, extra_bits; } Wish;
typedef struct {
    unsigned asked[6];
    unsigned char supported, engines;
    unsigned short formats;
    unsigned widest, tallest, most_blocks;
    unsigned short narrowest, lowest;
} Abilities;
typedef struct { char *surface; unsigned pitch; } Decoder;

int cuInit(void) { return refuses_to_start ? ERROR : 0; }
int cuCtxGetCurrent(void **context) { *context = &widest; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetAttribute(int *value) { *value = 256; return 0; }
int cuGetErrorName(int error, const char **text) { *text = "STAND_IN"; return 0; }
int cuGetErrorString(int error, const char **text) { *text = "the stand-in refuses"; return 0; }

int cuMemAlloc_v2(void **memory, size_t bytes) {
    buffers_made++, buffers_alive++;
    return posix_memalign(memory, 256, bytes);
}

int cuMemFree_v2(void *memory) {
    buffers_alive--;
    free(memory);
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFreeHost(void *memory) { return cuMemFree_v2(memory); }

static char *row_of(const Side *side, size_t row) {
    return (side->type == HOST ? side->host : side->device) + (side->y + row) * side->pitch + side->x;
}

int cuMemcpy2DAsync_v2(const Copy *copy) {
    for (size_t row = 0; row < copy->rows; row++)
        memcpy(row_of(&copy->to, row), row_of(&copy->from, row), copy->row_bytes);
    return 0;
}

int cuvidGetDecoderCaps(Abilities *can) {
    can->supported = can->engines = 1, can->formats = 0xffff;
    can->widest = widest, can->tallest = 8192, can->most_blocks = 1 << 20, can->narrowest = can->lowest = 16;
    return 0;
}

int cuvidCreateDecoder(Decoder **made, const Wish *wish) {
    Decoder *decoder = *made = malloc(sizeof(Decoder));
    int sample_bytes = wish->extra_bits ? 2 : 1;
    size_t rows = 3 * (wish->height + 2);
    decoder->pitch = (wish->width * sample_bytes + 511) / 512 * 512;
    decoder->surface = calloc(rows, decoder->pitch);
    for (size_t y = 0; y < rows; y++)
        for (size_t x = 0; x < wish->width; x++)
            decoder->surface[y * decoder->pitch + (x + 1) * sample_bytes - 1] = y < wish->height ? x + 2 * y : 128;
    decoders_made++, decoders_alive++;
    return 0;
}

int cuvidDestroyDecoder(Decoder *decoder) {
    decoders_alive--;
    free(decoder->surface);
    free(decoder);
    return 0;
}

int cuvidDecodePicture(void) {
    pictures_decoded++;
    return 0;
}

int cuvidMapVideoFrame64(Decoder *decoder, int picture, char **surface, unsigned *pitch) {
    *surface = decoder->surface, *pitch = decoder->pitch;
    return 0;
}
