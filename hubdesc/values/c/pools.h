/* Leaves and keys, as they wait in the writer's pools for the end of their message.
   A function for one kind of value gives 1 if it has added the value, and 0 if that is of another. */

#include "output.h"

static inline int pool_text(Buffer *pool, int field, PyObject *value)
{
    if (!PyUnicode_CheckExact(value))
        return 0;
    Py_ssize_t size;
    Py_INCREF(value);
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    int status = text ? put_field(pool, field, text, (size_t)size) : -1;
    Py_DECREF(value);
    if (!text && PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) {
        PyErr_Clear();
        return 0;
    }
    return status < 0 ? -1 : 1;
}

static inline int fits_64_bits(PyObject *value, uint64_t *bits)
{
    int overflow = 1;
    if (PyLong_CheckExact(value))
        *bits = (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

static inline int pool_int(Buffer *pool, PyObject *value)
{
    uint64_t bits;
    if (!fits_64_bits(value, &bits))
        return 0;
    TRY(put_varint(pool, bits >> 63 ? ~(bits << 1) : bits << 1));
    return 1;
}

/* All of a dict's keys as text in this field, or as ints for INT_KEYS; or none of them. */
static int pool_keys(Buffer *pool, int field, PyObject *dict)
{
    size_t start = pool->size;
    Py_ssize_t position = 0;
    PyObject *key;
    int added = 1;
    while (added > 0 && PyDict_Next(dict, &position, &key, NULL))
        added = field == INT_KEYS ? pool_int(pool, key) : pool_text(pool, field, key);
    if (added == 0)
        pool->size = start;
    return added;
}

static inline uint64_t bits_of(PyObject *value)
{
    double number = PyFloat_AsDouble(value);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline int has_line_feed(Buffer *pool, size_t start)
{
    Span rest = {pool->bytes + start, pool->bytes + pool->size}, text;
    while (take_field(&rest, &text) == 0)
        if (memchr(text.at, '\n', (size_t)(text.end - text.at)))
            return 1;
    return 0;
}

/* Turns a pool's text fields into lines, in place, which each makes shorter. */
static void make_lines(Buffer *pool, size_t start)
{
    Span rest = {pool->bytes + start, pool->bytes + pool->size}, text;
    pool->size = start;
    while (take_field(&rest, &text) == 0) {
        size_t size = (size_t)(text.end - text.at);
        memmove(pool->bytes + pool->size, text.at, size);
        pool->size += size;
        pool->bytes[pool->size++] = '\n';
    }
}
