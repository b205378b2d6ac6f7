#include <cmark-gfm.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 40000 };

int main(void) {
    static char text[4 * COUNT];
    for (int i = 0; i < COUNT; i++) memcpy(text + 4 * i, "a <?", 4);
    printf("%zu\n", strlen(cmark_markdown_to_html(text, sizeof text, CMARK_OPT_DEFAULT)));
}
