/* The body of ucs_log_dispatch, in C because stable Rust cannot define a variadic function.
 * Callers test the log level themselves, so every message that comes here is printed. */
#include <stdarg.h>
#include <stdio.h>

typedef void writer_t(const char *file, unsigned line, unsigned level, const char *message);

/* The writer arrives in place of the name of the calling function, which no line shows. */
__attribute__((visibility("hidden"), format(printf, 6, 7)))
void ferrywire_log_dispatch(const char *file, unsigned line, writer_t *write, unsigned level,
                            const void *component, const char *format, ...) {
    (void)component;
    if (!file || !format) return;

    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    write(file, line, level, message);
}
