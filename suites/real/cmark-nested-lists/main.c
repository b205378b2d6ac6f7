#include <stdio.h>
#include <string.h>

// The header's name differs between the releases.
char *cmark_markdown_to_html(const char *text, size_t length, int options);

enum { DEPTH = 1200 };

int main(void) {
    static char text[DEPTH * (DEPTH + 4)];
    size_t length = 0;
    for (int level = 0; level < DEPTH; level++) length += sprintf(text + length, "%*s* a\n", 2 * level, "");
    printf("%zu\n", strlen(cmark_markdown_to_html(text, length, 0)));
}
