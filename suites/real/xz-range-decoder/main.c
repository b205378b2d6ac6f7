#include <lzma.h>
#include <stdio.h>
#include <string.h>

#include "../common/random.h"

enum { SIZE = 1 << 18 };

static size_t run(lzma_stream *stream, const uint8_t *in, size_t length, uint8_t *out) {
    stream->next_in = in, stream->avail_in = length;
    stream->next_out = out, stream->avail_out = 2 * SIZE;
    return lzma_code(stream, LZMA_FINISH) == LZMA_STREAM_END ? stream->total_out : 0;
}

int main(void) {
    static uint8_t samples[SIZE], packed[2 * SIZE], unpacked[2 * SIZE];
    for (int i = 0; i < SIZE; i++) samples[i] = next_random() % 200;
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_options_lzma options;
    if (lzma_lzma_preset(&options, 0) || lzma_alone_encoder(&stream, &options) != LZMA_OK) return 1;
    size_t length = run(&stream, samples, SIZE, packed), total = 0;
    for (int round = 0; round < 100; round++) {
        if (lzma_alone_decoder(&stream, UINT64_MAX) != LZMA_OK) return 1;
        total += run(&stream, packed, length, unpacked);
    }
    printf("%zu %d\n", total, memcmp(samples, unpacked, SIZE));
}
