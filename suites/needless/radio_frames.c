// Frames telemetry for a radio link and verifies each frame at the receiver.
// Build: cc -O2 -g radio_frames.c -o radio_frames
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define FRAMES 2400000
#define PAYLOAD 24

typedef struct {
    uint32_t table[256];
    uint32_t value;
} crc_ctx;

typedef struct {
    uint32_t sequence;
    uint8_t payload[PAYLOAD];
    uint32_t crc;
} frame;

static void crc_init(crc_ctx *ctx, uint32_t poly) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t r = byte;
        for (int bit = 0; bit < 8; bit++)
            r = (r >> 1) ^ (poly & -(r & 1));
        ctx->table[byte] = r;
    }
    ctx->value = 0xffffffffu;
}

static void crc_update(crc_ctx *ctx, const void *data, size_t size) {
    const uint8_t *p = data;
    uint32_t v = ctx->value;
    while (size--)
        v = ctx->table[(v ^ *p++) & 255] ^ (v >> 8);
    ctx->value = v;
}

static uint32_t frame_crc(const frame *f) {
    crc_ctx ctx;
    crc_init(&ctx, 0xedb88320u);
    crc_update(&ctx, &f->sequence, sizeof f->sequence);
    crc_update(&ctx, f->payload, sizeof f->payload);
    return ~ctx.value;
}

int main(void) {
    uint64_t state = 99;
    uint32_t sum = 0, rejected = 0;
    for (uint32_t n = 0; n < FRAMES; n++) {
        frame f = {.sequence = n};
        for (int i = 0; i < PAYLOAD; i += 8) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            memcpy(f.payload + i, &state, 8);
        }
        f.crc = frame_crc(&f);
        if (n % 1024 == 0)
            f.payload[3] ^= 0x10;
        if (frame_crc(&f) == f.crc)
            sum += f.crc;
        else
            rejected++;
    }
    printf("%08x %u\n", sum, rejected);
    return 0;
}
