/* The writer's memory: growing buffers, and a message whose gaps are filled as it is copied out. */

#include "codec.h"
#ifdef __linux__
#include <sys/mman.h>
#endif

enum { LONGEST_VARINT = 10, HUGE_PAGE = 1 << 21 };

typedef struct {
    uint8_t *bytes;
    size_t size, capacity, limit;
} Buffer;

/* A gap takes a message's length, which is known only at its end, or a piece that Python holds. */
typedef struct {
    size_t at, size;
    PyObject *piece;
} Gap;

typedef struct {
    Buffer text, gaps;
    size_t in_gaps;
} Output;

static int grow(Buffer *buffer, size_t more)
{
    if (more > buffer->limit - buffer->size)
        return -1;
    size_t needed = buffer->size + more;
    size_t capacity = needed + 192 < buffer->limit / 2 ? 2 * (needed + 192) : buffer->limit;
    uint8_t *bytes = PyMem_Realloc(buffer->bytes, capacity);
    if (!bytes)
        return -1;
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return 0;
}

static inline int reserve(Buffer *buffer, size_t more)
{
    return more <= buffer->capacity - buffer->size ? 0 : grow(buffer, more);
}

static inline int put(Buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0)
        return 0;
    TRY(reserve(buffer, size));
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return 0;
}

static inline int put_byte(Buffer *buffer, uint8_t byte)
{
    return put(buffer, &byte, 1);
}

static inline size_t spell_varint(uint8_t *target, uint64_t number)
{
    size_t size = 0;
    for (; number >= 0x80; number >>= 7)
        target[size++] = (uint8_t)(number | 0x80);
    target[size++] = (uint8_t)number;
    return size;
}

static inline int put_varint(Buffer *buffer, uint64_t number)
{
    TRY(reserve(buffer, LONGEST_VARINT));
    buffer->size += spell_varint(buffer->bytes + buffer->size, number);
    return 0;
}

static inline int put_tag(Buffer *buffer, int field, int wire_type)
{
    return put_varint(buffer, (uint64_t)(field << 3 | wire_type));
}

static inline int put_field(Buffer *buffer, int field, const void *bytes, size_t size)
{
    TRY(reserve(buffer, 2 * LONGEST_VARINT + size));
    uint8_t *at = buffer->bytes + buffer->size;
    at += spell_varint(at, (uint64_t)(field << 3 | DELIMITED));
    at += spell_varint(at, size);
    buffer->size = (size_t)(at - buffer->bytes) + size;
    memcpy(at, bytes, size);
    return 0;
}

static inline int put_fixed64(Buffer *buffer, uint64_t bits)
{
    uint8_t bytes[8];
    for (int place = 0; place < 8; place++)
        bytes[place] = (uint8_t)(bits >> 8 * place);
    return put(buffer, bytes, 8);
}

/* Moves what a pool holds from `start` on, as it is, or as the content of one field if there is any. */
static inline int move(Buffer *target, Buffer *pool, size_t start)
{
    size_t size = pool->size - start;
    pool->size = start;
    return size ? put(target, pool->bytes + start, size) : 0;
}

static int move_as_field(Buffer *target, int field, Buffer *pool, size_t start)
{
    size_t size = pool->size - start;
    pool->size = start;
    return size ? put_field(target, field, pool->bytes + start, size) : 0;
}

static size_t size_of(Output *out)
{
    return out->text.size + out->in_gaps;
}

static int put_piece(Output *out, PyObject *piece)
{
    Py_ssize_t size = PyObject_Size(piece);
    if (size < 0 || size_of(out) + (size_t)size > out->text.limit)
        return -1;
    Gap gap = {out->text.size, (size_t)size, piece};
    TRY(put(&out->gaps, &gap, sizeof gap));
    Py_INCREF(piece);
    out->in_gaps += gap.size;
    return 0;
}

/* Gives the index of the gap for the length. Until the message is closed, that holds where it began. */
static Py_ssize_t open_message(Output *out, int field)
{
    TRY(put_tag(&out->text, field, DELIMITED));
    Gap gap = {out->text.size, size_of(out), NULL};
    TRY(put(&out->gaps, &gap, sizeof gap));
    return (Py_ssize_t)(out->gaps.size / sizeof gap - 1);
}

static int close_message(Output *out, Py_ssize_t index)
{
    uint8_t spelled[LONGEST_VARINT];
    Gap *gap = (Gap *)out->gaps.bytes + index;
    gap->size = size_of(out) - gap->size;
    out->in_gaps += spell_varint(spelled, gap->size);
    return size_of(out) > out->text.limit ? -1 : 0;
}

/* Python 3.10's stable ABI cannot read a buffer, but a memoryview can be told to copy one. */
static int copy_piece(uint8_t *target, Gap *gap)
{
    PyObject *view = PyMemoryView_FromMemory((char *)target, (Py_ssize_t)gap->size, 0x200 /* writable */);
    if (!view)
        return -1;
    int status = PySequence_SetSlice(view, 0, (Py_ssize_t)gap->size, gap->piece);
    Py_DECREF(view);
    return status;
}

static int copy_out(Output *out, uint8_t *target)
{
#ifdef MADV_HUGEPAGE
    /* Most of the time to fill new memory goes to page faults. NumPy asks for the same. */
    size_t to_boundary = -(uintptr_t)target % HUGE_PAGE;
    if (size_of(out) >= 2 * HUGE_PAGE)
        madvise(target + to_boundary, (size_of(out) - to_boundary) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    size_t done = 0;
    for (size_t index = 0; index < out->gaps.size / sizeof(Gap); index++) {
        Gap *gap = (Gap *)out->gaps.bytes + index;
        memcpy(target, out->text.bytes + done, gap->at - done);
        target += gap->at - done;
        done = gap->at;
        if (gap->piece)
            TRY(copy_piece(target, gap));
        target += gap->piece ? gap->size : spell_varint(target, gap->size);
    }
    memcpy(target, out->text.bytes + done, out->text.size - done);
    return 0;
}

static void free_output(Output *out)
{
    for (size_t index = 0; index < out->gaps.size / sizeof(Gap); index++)
        Py_XDECREF(((Gap *)out->gaps.bytes)[index].piece);
    PyMem_Free(out->gaps.bytes);
    PyMem_Free(out->text.bytes);
}
