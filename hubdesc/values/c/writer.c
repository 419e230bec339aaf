/* Python values to the bytes that encoder.py gives. Python code may run at any hand-over and change
   any container, so each value is held while it is written. Results are as in pools.h. */

#include "pools.h"

/* A message's items come first and go straight out. Its other fields wait in pools, which are
   stacks: an inner message uses their tops, and leaves them as it found them. */
enum { KEY_POOL, STRING_POOL, INT_POOL, FLOAT_POOL, ORDER_POOL, INNER_KEY_POOL, POOL_COUNT };

/* After so many values in containers that it has met before, the writer has the whole measured. */
enum { UNMEASURED_REPEATS = 1 << 23, REMEMBERED = 127 };

typedef struct {
    Output out;
    Buffer pools[POOL_COUNT];
    State *state;
    PyObject *root, *encoder;
    const void *met[REMEMBERED];
    size_t repeats, in_columns;
} Writer;

static int write_node(Writer *writer, int field, PyObject *value, int depth);
static int spread(Writer *writer, PyObject *container, Py_ssize_t count, int depth);

/* A few shared containers can stand for terabytes, which Python finds out without expanding them. */
static inline int note_container(Writer *writer, PyObject *container, Py_ssize_t count)
{
    const void **slot = &writer->met[(uintptr_t)container % REMEMBERED];
    int is_repeat = *slot == container;
    *slot = container;
    if (!is_repeat || writer->repeats > UNMEASURED_REPEATS)
        return 0;
    writer->repeats += (size_t)count + 1;
    if (writer->repeats <= UNMEASURED_REPEATS)
        return 0;
    PyObject *result = PyObject_CallMethod(writer->encoder, "measure", "(O)", writer->root);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The length of a dict, list or tuple, and else -1. */
static inline Py_ssize_t length_of(PyObject *value)
{
    if (PyDict_CheckExact(value))
        return PyDict_Size(value);
    return PyList_CheckExact(value) || PyTuple_CheckExact(value) ? Py_SIZE(value) : -1;
}

static int pool_short_container(Writer *writer, PyObject *value, int depth)
{
    Py_ssize_t count = length_of(value);
    if (count < 0 || count >= LONG_RUN || depth >= MAX_DEPTH)
        return 0;
    Buffer *keys = &writer->pools[KEY_POOL], *order = &writer->pools[ORDER_POOL];
    size_t start = keys->size;
    const char *brackets = PyDict_CheckExact(value) ? "{}" : PyList_CheckExact(value) ? "[]" : "()";
    int are_text = PyDict_CheckExact(value) ? pool_keys(keys, INNER_KEYS, value) : 1;
    if (are_text <= 0)
        return are_text;
    TRY(note_container(writer, value, count));
    TRY(put_byte(order, (uint8_t)brackets[0]));
    TRY(spread(writer, value, count, depth + 1));
    TRY(put_byte(order, (uint8_t)brackets[1]));
    TRY(move(&writer->pools[INNER_KEY_POOL], keys, start));
    return 1;
}

static inline int spread_one(Writer *writer, PyObject *value, int depth)
{
    Buffer *pools = writer->pools, *order = &pools[ORDER_POOL];
    int added;
    if (PyFloat_CheckExact(value)) {
        TRY(put_fixed64(&pools[FLOAT_POOL], bits_of(value)));
        return put_byte(order, 'f');
    }
    if ((added = pool_text(&pools[STRING_POOL], STRINGS, value)))
        return added < 0 ? -1 : put_byte(order, 's');
    if ((added = pool_int(&pools[INT_POOL], value)))
        return added < 0 ? -1 : put_byte(order, 'i');
    if (value == Py_None || PyBool_Check(value))
        return put_byte(order, value == Py_None ? 'N' : value == Py_True ? 'T' : 'F');
    if ((added = pool_short_container(writer, value, depth)))
        return added;
    TRY(write_node(writer, ITEMS, value, depth));
    return put_byte(order, '*');
}

static int spread(Writer *writer, PyObject *container, Py_ssize_t count, int depth)
{
    Py_ssize_t position = 0;
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *value = NULL;
        if (PyDict_CheckExact(container))
            PyDict_Next(container, &position, NULL, &value);
        else if (index < Py_SIZE(container))
            value = (PyList_CheckExact(container) ? PyList_GetItem : PyTuple_GetItem)(container, index);
        if (!value)
            return -1;
        Py_INCREF(value);
        int status = spread_one(writer, value, depth);
        Py_DECREF(value);
        TRY(status);
    }
    return length_of(container) == count ? 0 : -1;
}

static int put_type(Writer *writer, int type)
{
    TRY(put_tag(&writer->out.text, TYPE, VARINT));
    return put_varint(&writer->out.text, (uint64_t)type);
}

/* A long list of floats needs no pool, which would be one more copy of it. */
static int write_floats(Writer *writer, PyObject *list)
{
    Buffer *text = &writer->out.text;
    size_t start = text->size, count = (size_t)Py_SIZE(list);
    if (count < LONG_RUN || !PyFloat_CheckExact(PyList_GetItem(list, 0)))
        return 0;
    TRY(put_type(writer, TYPE_LIST));
    TRY(put_tag(text, FLOATS, DELIMITED));
    TRY(put_varint(text, 8 * count));
    for (size_t index = 0; index < count; index++) {
        PyObject *value = PyList_GetItem(list, (Py_ssize_t)index);
        if (!PyFloat_CheckExact(value)) {
            text->size = start;
            return 0;
        }
        TRY(put_fixed64(text, bits_of(value)));
    }
    return 1;
}

/* The letter of the one field that holds every value of a run, or 0. */
static int only_letter(Buffer *order, size_t start)
{
    size_t count = order->size - start;
    if (count == 0 || !strchr("*sif", order->bytes[start]))
        return 0;
    return memcmp(order->bytes + start, order->bytes + start + 1, count - 1) ? 0 : order->bytes[start];
}

/* A list, tuple or dict. A dict's keys are in their pool from `keys_start` on, for `key_field`. */
static int write_run(Writer *writer, int type, PyObject *values, int depth, int key_field, size_t keys_start)
{
    Buffer *text = &writer->out.text, *pools = writer->pools;
    Buffer *keys = &pools[KEY_POOL], *strings = &pools[STRING_POOL];
    Py_ssize_t count = length_of(values);
    size_t starts[POOL_COUNT];
    for (int pool = 0; pool < POOL_COUNT; pool++)
        starts[pool] = pools[pool].size;
    TRY(put_type(writer, type));
    TRY(spread(writer, values, count, depth));

    int letter = only_letter(&pools[ORDER_POOL], starts[ORDER_POOL]);
    if (letter)
        pools[ORDER_POOL].size = starts[ORDER_POOL];
    if (key_field == KEYS && count >= LONG_RUN && !has_line_feed(keys, keys_start)) {
        make_lines(keys, keys_start);
        key_field = KEY_LINES;
    }
    if (key_field == KEYS)
        TRY(move(text, keys, keys_start));
    if (letter == 's' && count >= LONG_RUN && !has_line_feed(strings, starts[STRING_POOL]))
        make_lines(strings, starts[STRING_POOL]);
    else
        TRY(move(text, strings, starts[STRING_POOL]));
    TRY(move_as_field(text, INTS, &pools[INT_POOL], starts[INT_POOL]));
    TRY(move_as_field(text, FLOATS, &pools[FLOAT_POOL], starts[FLOAT_POOL]));
    TRY(move_as_field(text, ORDER, &pools[ORDER_POOL], starts[ORDER_POOL]));
    if (key_field == INT_KEYS)
        TRY(move_as_field(text, INT_KEYS, keys, keys_start));
    TRY(move(text, &pools[INNER_KEY_POOL], starts[INNER_KEY_POOL]));
    if (key_field == KEY_LINES)
        TRY(move_as_field(text, KEY_LINES, keys, keys_start));
    return move_as_field(text, STRING_LINES, strings, starts[STRING_POOL]);
}

static int write_list(Writer *writer, PyObject *list, int depth)
{
    int added = write_floats(writer, list);
    return added ? added : write_run(writer, TYPE_LIST, list, depth, 0, 0);
}

/* Puts each value of the rows in its column. Gives 0 unless they have these text keys, in this order. */
static int fill_columns(PyObject *rows, PyObject *keys, PyObject **columns)
{
    for (Py_ssize_t row = 0; row < Py_SIZE(rows); row++) {
        PyObject *dict = PyTuple_GetItem(rows, row), *key, *value;
        Py_ssize_t position = 0;
        for (Py_ssize_t column = 0; column < Py_SIZE(keys); column++) {
            PyObject *wanted = PyList_GetItem(keys, column);
            if (!PyDict_Next(dict, &position, &key, &value) || !PyUnicode_CheckExact(key))
                return 0;
            if (key != wanted && (!PyUnicode_CheckExact(wanted) || PyUnicode_Compare(key, wanted) != 0))
                return 0;
            PyList_SetItem(columns[column], row, Py_NewRef(value));
        }
    }
    return 1;
}

static int write_columns(Writer *writer, PyObject *rows, PyObject *keys, PyObject **columns, int depth)
{
    Buffer *pool = &writer->pools[KEY_POOL];
    size_t start = pool->size;
    for (Py_ssize_t column = 0; column < Py_SIZE(keys); column++)
        TRY((columns[column] = PyList_New(Py_SIZE(rows))) ? 0 : -1);
    int added = fill_columns(rows, keys, columns);
    for (Py_ssize_t column = 0; added > 0 && column < Py_SIZE(keys); column++)
        added = pool_text(pool, KEYS, PyList_GetItem(keys, column));
    if (added <= 0) {
        pool->size = start;
        return added;
    }
    TRY(put_type(writer, TYPE_RECORDS));
    for (Py_ssize_t column = 0; column < Py_SIZE(keys); column++) {
        Py_ssize_t message = open_message(&writer->out, ITEMS);
        TRY(message);
        TRY(write_list(writer, columns[column], depth + 1));
        TRY(close_message(&writer->out, message));
    }
    return move(&writer->out.text, pool, start) < 0 ? -1 : 1;
}

/* Shared rows can stand for any number of values, so all columns together stay within the limit too. */
static int write_rows(Writer *writer, PyObject *rows, PyObject *keys, int depth)
{
    size_t width = (size_t)Py_SIZE(keys), held = writer->in_columns;
    size_t room = writer->out.text.limit / sizeof(PyObject *) - held;
    if (width == 0 || (size_t)Py_SIZE(rows) > room / width)
        return -1;
    PyObject **columns = PyMem_Calloc(width, sizeof(PyObject *));
    if (!columns)
        return -1;
    writer->in_columns += width * (size_t)Py_SIZE(rows);
    int added = write_columns(writer, rows, keys, columns, depth);
    writer->in_columns = held;
    for (size_t column = 0; column < width; column++)
        Py_XDECREF(columns[column]);
    PyMem_Free(columns);
    return added;
}

static int write_records(Writer *writer, PyObject *list, int depth)
{
    if (Py_SIZE(list) < LONG_RUN || depth >= MAX_DEPTH)
        return 0;
    Py_ssize_t width = length_of(PyList_GetItem(list, 0));
    for (Py_ssize_t index = 0; index < Py_SIZE(list); index++) {
        PyObject *row = PyList_GetItem(list, index);
        if (width <= 0 || !PyDict_CheckExact(row) || PyDict_Size(row) != width)
            return 0;
    }
    PyObject *rows = PyList_AsTuple(list);
    PyObject *keys = rows ? PyDict_Keys(PyTuple_GetItem(rows, 0)) : NULL;
    int added = keys ? write_rows(writer, rows, keys, depth) : -1;
    Py_XDECREF(rows);
    Py_XDECREF(keys);
    return added;
}

static int hand_over(Writer *writer, PyObject *value, int depth)
{
    PyObject *part = PyObject_GetAttr(writer->encoder, writer->state->part);
    PyObject *pieces = part ? PyObject_CallFunction(part, "OOi", writer->root, value, depth) : NULL;
    Py_XDECREF(part);
    int status = pieces && PyList_CheckExact(pieces) ? 0 : -1;
    for (Py_ssize_t index = 0; status == 0 && index < Py_SIZE(pieces); index++)
        status = put_piece(&writer->out, PyList_GetItem(pieces, index));
    Py_XDECREF(pieces);
    return status;
}

static int write_container(Writer *writer, PyObject *value, int depth)
{
    if (depth >= MAX_DEPTH)
        return -1;
    TRY(note_container(writer, value, length_of(value)));
    Buffer *keys = &writer->pools[KEY_POOL];
    size_t start = keys->size;
    int added;
    if (PyTuple_CheckExact(value))
        return write_run(writer, TYPE_TUPLE, value, depth + 1, 0, 0);
    if (PyList_CheckExact(value)) {
        added = write_records(writer, value, depth + 1);
        return added ? added : write_list(writer, value, depth + 1);
    }
    if ((added = pool_keys(keys, KEYS, value)))
        return added < 0 ? -1 : write_run(writer, TYPE_DICT, value, depth + 1, KEYS, start);
    if ((added = pool_keys(keys, INT_KEYS, value)))
        return added < 0 ? -1 : write_run(writer, TYPE_DICT, value, depth + 1, INT_KEYS, start);
    return hand_over(writer, value, depth);
}

/* Protobuf leaves out a field that is zero or empty. */
static int write_number(Writer *writer, int type, int field, uint64_t bits)
{
    TRY(put_type(writer, type));
    if (bits == 0)
        return 0;
    TRY(put_tag(&writer->out.text, field, type == TYPE_FLOAT ? FIXED64 : VARINT));
    return (type == TYPE_FLOAT ? put_fixed64 : put_varint)(&writer->out.text, bits);
}

static int write_leaf(Writer *writer, PyObject *value, int depth)
{
    Buffer *text = &writer->out.text;
    uint64_t bits;
    if (value == Py_None)
        return 0;
    if (PyBool_Check(value))
        return write_number(writer, TYPE_BOOLEAN, A_BOOL, value == Py_True);
    if (PyFloat_CheckExact(value))
        return write_number(writer, TYPE_FLOAT, A_FLOAT, bits_of(value));
    if (fits_64_bits(value, &bits))
        return write_number(writer, TYPE_INT, AN_INT, bits);
    if (PyBytes_CheckExact(value)) {
        TRY(put_type(writer, TYPE_BYTES));
        return Py_SIZE(value) ? put_field(text, RAW, PyBytes_AsString(value), (size_t)Py_SIZE(value)) : 0;
    }
    if (PyUnicode_CheckExact(value)) {
        size_t start = text->size;
        TRY(put_type(writer, TYPE_STRING));
        int added = PyUnicode_GetLength(value) ? pool_text(text, A_STRING, value) : 1;
        if (added)
            return added;
        text->size = start;
    }
    return hand_over(writer, value, depth);
}

static int write_node(Writer *writer, int field, PyObject *value, int depth)
{
    Py_ssize_t message = open_message(&writer->out, field);
    TRY(message);
    TRY((length_of(value) < 0 ? write_leaf : write_container)(writer, value, depth));
    return close_message(&writer->out, message);
}

static PyObject *write_sealed(Writer *writer)
{
    Output *out = &writer->out;
    const char header[HEADER_SIZE] = OPENING;
    if (put(&out->text, header, HEADER_SIZE) < 0 || write_node(writer, ENVELOPE_VALUE, writer->root, 0) < 0)
        return NULL;
    PyObject *data = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size_of(out));
    uint8_t *bytes = data ? (uint8_t *)PyBytes_AsString(data) : NULL;
    int status = data ? copy_out(out, bytes) : -1;
    if (status < 0 || checksum_of(writer->state, bytes, size_of(out), bytes + CHECKSUM_AT) < 0)
        Py_CLEAR(data);
    return data;
}

PyObject *write_value(State *state, PyObject *value, size_t limit, PyObject *encoder)
{
    Writer writer = {.state = state, .root = value, .encoder = encoder};
    writer.out.text.limit = writer.out.gaps.limit = limit;
    for (int pool = 0; pool < POOL_COUNT; pool++)
        writer.pools[pool].limit = limit;
    PyObject *data = write_sealed(&writer);
    free_output(&writer.out);
    for (int pool = 0; pool < POOL_COUNT; pool++)
        PyMem_Free(writer.pools[pool].bytes);
    return data;
}
