/* The compiled codec: what its writer and its reader share. The layout is in module_desc.proto.

   It decides nothing that the Python codec does not. A value of another type is handed to Python,
   and at anything doubtful it gives up, so that Python starts again and raises its own error.
   A function that fails returns -1 or NULL. With no exception set, that means "give up". */

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

#define TRY(call) do { if ((call) < 0) return -1; } while (0)

/* As in limits.py, leaves.py and envelope.py. */
enum { MAX_DEPTH = 64, LONG_RUN = 16, ENVELOPE_VALUE = 5 };
enum { CHECKSUM_AT = 10, CHECKSUM_SIZE = 4, HEADER_SIZE = 14 };

/* A value's header up to its checksum: the magic number, the kind and the version. */
#define OPENING "\x0DHUBD\x10\x01\x18\x01\x25"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2 };

enum {
    TYPE_NONE = 0, TYPE_INT = 1, TYPE_FLOAT = 2, TYPE_STRING = 3, TYPE_BOOLEAN = 4,
    TYPE_LIST = 16, TYPE_TUPLE = 17, TYPE_DICT = 20, TYPE_RECORDS = 22, TYPE_BYTES = 35,
};

enum {
    TYPE = 1, NAME = 2, AN_INT = 3, A_FLOAT = 4, A_BOOL = 5, A_STRING = 6,
    ITEMS = 12, KEYS, STRINGS, INTS, FLOATS, ORDER, RAW, INT_KEYS, KEY_ITEMS, INNER_KEYS,
    KEY_LINES, STRING_LINES, FIELD_COUNT,
};

enum { KNOWN_KEYS = 1024 };

typedef struct {
    PyObject *key;
    const char *text; /* the key's own UTF-8 */
    Py_ssize_t size;
} KnownKey;

typedef struct {
    PyObject *crc32;
    PyObject *part;                  /* the name of the method that takes a hand-over */
    uint32_t crc_tables[16][256];    /* what a byte adds to a checksum when so many others follow it */
    KnownKey known_keys[KNOWN_KEYS]; /* short dict keys that were read lately, by a hash of their bytes */
} State;

typedef struct {
    const uint8_t *at, *end;
} Span;

/* Takes only the shortest spelling of a number, which is the one that protobuf writes. */
static inline int take_varint(Span *span, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && span->at < span->end; shift += 7) {
        uint8_t byte = *span->at++;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return (shift > 0 && byte == 0) || (shift == 63 && byte > 1) ? -1 : 0;
    }
    return -1;
}

/* A length, and so many bytes. */
static inline int take_sized(Span *span, Span *content)
{
    uint64_t size;
    TRY(take_varint(span, &size));
    if (size > (uint64_t)(span->end - span->at))
        return -1;
    *content = (Span){span->at, span->at + size};
    span->at = content->end;
    return 0;
}

/* The content of the next field, which is known to have a length. */
static inline int take_field(Span *span, Span *content)
{
    uint64_t tag;
    TRY(take_varint(span, &tag));
    return take_sized(span, content);
}

Py_LOCAL_SYMBOL int checksum_of(State *state, const uint8_t *data, size_t size, uint8_t *checksum);
Py_LOCAL_SYMBOL PyObject *write_value(State *state, PyObject *value, size_t limit, PyObject *encoder);
Py_LOCAL_SYMBOL PyObject *read_value(State *state, PyObject *data, PyObject *decoder);
