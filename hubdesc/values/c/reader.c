/* Bytes from strangers to the values that decoder.py gives. Every read goes through a Span. */

#include "message.h"

/* Protobuf refuses 100 levels of messages, and could not count those above a part that it is handed. */
enum { MAX_MESSAGES = 80, LONGEST_KNOWN_KEY = 32 };

/* Values wait on a stack, which owns them, until their container takes them. */
typedef struct {
    State *state;
    PyObject *data, *decoder;
    PyObject **stack;
    size_t height, capacity;
} Reader;

static int read_node(Reader *reader, Span bytes, int depth);

static int grow_stack(Reader *reader)
{
    size_t capacity = 2 * reader->capacity + 64;
    if (capacity > PY_SSIZE_T_MAX / sizeof(PyObject *))
        return -1;
    PyObject **stack = PyMem_Realloc(reader->stack, capacity * sizeof(PyObject *));
    if (!stack)
        return -1;
    reader->stack = stack;
    reader->capacity = capacity;
    return 0;
}

/* Takes over a new reference, or the failure to make one. */
static inline int push(Reader *reader, PyObject *value)
{
    if (!value || (reader->height == reader->capacity && grow_stack(reader) < 0)) {
        Py_XDECREF(value);
        return -1;
    }
    reader->stack[reader->height++] = value;
    return 0;
}

static void drop(Reader *reader, size_t start)
{
    while (reader->height > start) {
        PyObject *value = reader->stack[--reader->height];
        Py_DECREF(value);
    }
}

/* Puts a value in the place of all those from `start` on. */
static int replace(Reader *reader, size_t start, PyObject *value)
{
    drop(reader, start);
    return push(reader, value);
}

static inline PyObject *text_of(Span span)
{
    PyObject *text = PyUnicode_DecodeUTF8((const char *)span.at, span.end - span.at, NULL);
    if (!text && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        PyErr_Clear();
    return text;
}

/* The same few keys come again and again, and one that is kept need not be made or hashed. */
static PyObject *key_of(Reader *reader, Span span)
{
    Py_ssize_t size = span.end - span.at;
    if (size > LONGEST_KNOWN_KEY)
        return text_of(span);
    uint32_t hash = 0;
    for (const uint8_t *at = span.at; at < span.end; at++)
        hash = 31 * hash + *at;
    KnownKey *slot = &reader->state->known_keys[hash % KNOWN_KEYS];
    if (slot->key && slot->size == size && memcmp(slot->text, span.at, (size_t)size) == 0)
        return Py_NewRef(slot->key);
    PyObject *key = text_of(span);
    const char *text = key ? PyUnicode_AsUTF8AndSize(key, NULL) : NULL;
    if (!text) {
        Py_XDECREF(key);
        return NULL;
    }
    Py_XDECREF(slot->key);
    *slot = (KnownKey){key, text, size};
    return Py_NewRef(key);
}

static inline PyObject *int_of(uint64_t bits)
{
    int64_t number;
    memcpy(&number, &bits, sizeof number);
    return PyLong_FromLongLong(number);
}

static inline PyObject *float_of(uint64_t bits)
{
    double number;
    memcpy(&number, &bits, sizeof number);
    return PyFloat_FromDouble(number);
}

/* The next value of any field but the items. */
static inline PyObject *take(Reader *reader, Message *message, int field)
{
    Span *span = &message->fields[field], text;
    uint64_t bits;
    if (is_empty(*span))
        return NULL;
    switch (field) {
    case FLOATS:
        return take_fixed64(span, &bits) < 0 ? NULL : float_of(bits);
    case INTS:
    case INT_KEYS:
        return take_varint(span, &bits) < 0 ? NULL : int_of(bits & 1 ? ~(bits >> 1) : bits >> 1);
    case STRINGS:
        return take_field(span, &text) < 0 ? NULL : text_of(text);
    case KEYS:
    case INNER_KEYS:
        return take_field(span, &text) < 0 ? NULL : key_of(reader, text);
    default:
        text = (Span){span->at, memchr(span->at, '\n', (size_t)(span->end - span->at))};
        if (!text.end)
            return NULL;
        span->at = text.end + 1;
        return text_of(text);
    }
}

static int read_item(Reader *reader, Message *message, int depth)
{
    Span item;
    TRY(take_field(&message->fields[ITEMS], &item));
    return read_node(reader, item, depth);
}

static int close_sequence(Reader *reader, size_t start, int is_list)
{
    Py_ssize_t count = (Py_ssize_t)(reader->height - start);
    PyObject *sequence = is_list ? PyList_New(count) : PyTuple_New(count);
    if (!sequence)
        return -1;
    for (Py_ssize_t index = 0; index < count; index++)
        (is_list ? PyList_SetItem : PyTuple_SetItem)(sequence, index, reader->stack[start + (size_t)index]);
    reader->height = start;
    return push(reader, sequence);
}

/* A dict of the values from `start` on, with as many keys of this field. */
static int close_dict(Reader *reader, size_t start, Message *message, int field)
{
    PyObject *dict = PyDict_New();
    for (size_t index = start; dict && index < reader->height; index++) {
        PyObject *key = take(reader, message, field);
        if (!key || PyDict_SetItem(dict, key, reader->stack[index]) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
    }
    if (dict && (size_t)PyDict_Size(dict) != reader->height - start)
        Py_CLEAR(dict);
    return replace(reader, start, dict);
}

/* Pushes the values up to the `closing` bracket, or for -1 up to the order's end. */
static int read_in_order(Reader *reader, Message *message, int depth, int closing)
{
    Span *order = &message->fields[ORDER];
    if (depth > MAX_DEPTH)
        return -1;
    while (!is_empty(*order)) {
        int letter = *order->at++;
        size_t start = reader->height;
        switch (letter) {
        case 's':
            TRY(push(reader, take(reader, message, STRINGS)));
            break;
        case 'i':
            TRY(push(reader, take(reader, message, INTS)));
            break;
        case 'f':
            TRY(push(reader, take(reader, message, FLOATS)));
            break;
        case 'N':
        case 'T':
        case 'F':
            TRY(push(reader, Py_NewRef(letter == 'N' ? Py_None : letter == 'T' ? Py_True : Py_False)));
            break;
        case '*':
            TRY(read_item(reader, message, depth));
            break;
        case '[':
        case '(':
            TRY(read_in_order(reader, message, depth + 1, letter == '[' ? ']' : ')'));
            TRY(close_sequence(reader, start, letter == '['));
            break;
        case '{':
            TRY(read_in_order(reader, message, depth + 1, '}'));
            TRY(close_dict(reader, start, message, INNER_KEYS));
            break;
        default:
            return letter == closing ? 0 : -1;
        }
    }
    return closing < 0 ? 0 : -1;
}

/* Pushes a run's values, which must use up its fields. */
static int read_run(Reader *reader, Message *message, int depth)
{
    Span *fields = message->fields;
    uint32_t present = message->present & RUN_FIELDS;
    if (present & BIT(ORDER))
        TRY(read_in_order(reader, message, depth, -1));
    else if (present == BIT(ITEMS))
        while (!is_empty(fields[ITEMS]))
            TRY(read_item(reader, message, depth));
    for (int field = ITEMS; field < FIELD_COUNT; field++) {
        while (present == BIT(field) && field != INNER_KEYS && !is_empty(fields[field]))
            TRY(push(reader, take(reader, message, field)));
        if ((present & BIT(field)) && !is_empty(fields[field]))
            return -1;
    }
    return 0;
}

static int read_dict(Reader *reader, Message *message, int depth, int key_field)
{
    size_t start = reader->height;
    TRY(read_run(reader, message, depth));
    TRY(close_dict(reader, start, message, key_field));
    return is_empty(message->fields[key_field]) ? 0 : -1;
}

/* A list of floats has a known length, and need not wait on the stack. */
static int read_floats(Reader *reader, Span floats)
{
    PyObject *list = PyList_New((floats.end - floats.at) / 8);
    TRY(push(reader, list));
    uint64_t bits;
    for (Py_ssize_t index = 0; take_fixed64(&floats, &bits) == 0; index++) {
        PyObject *number = float_of(bits);
        TRY(number ? PyList_SetItem(list, index, number) : -1);
    }
    return is_empty(floats) ? 0 : -1;
}

/* The stack gets the keys, then each column's values, and then the rows. */
static int read_records(Reader *reader, Message *message, int depth)
{
    size_t start = reader->height, columns = 0, rows = 0;
    while (!is_empty(message->fields[KEYS]))
        TRY(push(reader, take(reader, message, KEYS)));
    size_t first_value = reader->height;
    for (; !is_empty(message->fields[ITEMS]); columns++) {
        Span bytes;
        Message column;
        TRY(take_field(&message->fields[ITEMS], &bytes));
        if (depth >= MAX_DEPTH || parse(bytes, &column) < 0 || (column.present & ~(BIT(TYPE) | RUN_FIELDS)))
            return -1;
        size_t before = reader->height;
        TRY(read_run(reader, &column, depth + 1));
        if (columns > 0 && reader->height - before != rows)
            return -1;
        rows = reader->height - before;
    }
    if (rows == 0 || columns != first_value - start)
        return -1;
    size_t first_row = reader->height;
    for (size_t row = 0; row < rows; row++) {
        /* A copy of the first row has its keys in place. */
        TRY(push(reader, row ? PyDict_Copy(reader->stack[first_row]) : PyDict_New()));
        PyObject **stack = reader->stack, *dict = stack[first_row + row];
        for (size_t column = 0; column < columns; column++)
            TRY(PyDict_SetItem(dict, stack[start + column], stack[first_value + column * rows + row]));
        if ((size_t)PyDict_Size(dict) != columns)
            return -1;
    }
    TRY(close_sequence(reader, first_row, 1));
    return replace(reader, start, reader->stack[--reader->height]);
}

static int check_nesting(Span bytes, int level)
{
    Message message;
    Span inner;
    if (level > MAX_MESSAGES || parse(bytes, &message) < 0)
        return -1;
    Span *fields = message.fields;
    while (take_field(&fields[ITEMS], &inner) == 0 || take_field(&fields[KEY_ITEMS], &inner) == 0)
        TRY(check_nesting(inner, level + 1));
    return 0;
}

static int hand_over(Reader *reader, Span bytes, int depth)
{
    TRY(check_nesting(bytes, depth));
    const uint8_t *data = (const uint8_t *)PyBytes_AsString(reader->data);
    Py_ssize_t start = bytes.at - data, end = bytes.end - data;
    PyObject *part = PyObject_GetAttr(reader->decoder, reader->state->part);
    PyObject *value = part ? PyObject_CallFunction(part, "Onni", reader->data, start, end, depth) : NULL;
    Py_XDECREF(part);
    return push(reader, value);
}

/* Pushes one value. */
static int read_node(Reader *reader, Span bytes, int depth)
{
    Message message;
    TRY(parse(bytes, &message));
    uint64_t type = message.type;
    uint32_t fields = message.present & ~BIT(TYPE), beside_run = fields & ~RUN_FIELDS;
    size_t start = reader->height;
    if (type == TYPE_LIST && fields == BIT(FLOATS) && depth < MAX_DEPTH)
        return read_floats(reader, message.fields[FLOATS]);
    if ((type == TYPE_LIST || type == TYPE_TUPLE) && !beside_run && depth < MAX_DEPTH) {
        TRY(read_run(reader, &message, depth + 1));
        return close_sequence(reader, start, type == TYPE_LIST);
    }
    int key_field = fields & BIT(KEY_LINES) ? KEY_LINES : fields & BIT(INT_KEYS) ? INT_KEYS : KEYS;
    if (type == TYPE_DICT && !(beside_run & ~BIT(key_field)) && depth < MAX_DEPTH)
        return read_dict(reader, &message, depth + 1, key_field);
    if (type == TYPE_RECORDS && fields == (BIT(KEYS) | BIT(ITEMS)) && depth < MAX_DEPTH)
        return read_records(reader, &message, depth + 1);
    if (type == TYPE_NONE && !fields)
        return push(reader, Py_NewRef(Py_None));
    if (type == TYPE_BOOLEAN && !(fields & ~BIT(A_BOOL)) && message.number <= 1)
        return push(reader, PyBool_FromLong((long)message.number));
    if (type == TYPE_INT && !(fields & ~BIT(AN_INT)))
        return push(reader, int_of(message.number));
    if (type == TYPE_FLOAT && !(fields & ~BIT(A_FLOAT)))
        return push(reader, float_of(message.number));
    if (type == TYPE_STRING && fields == BIT(A_STRING))
        return push(reader, text_of(message.fields[A_STRING]));
    Span raw = message.fields[RAW];
    if (type == TYPE_BYTES && fields == BIT(RAW))
        return push(reader, PyBytes_FromStringAndSize((const char *)raw.at, raw.end - raw.at));
    return hand_over(reader, bytes, depth);
}

static int read_envelope(Reader *reader)
{
    const uint8_t *data = (const uint8_t *)PyBytes_AsString(reader->data);
    Py_ssize_t size = PyBytes_Size(reader->data);
    if (size <= HEADER_SIZE || memcmp(data, OPENING, CHECKSUM_AT) != 0)
        return -1;
    uint8_t checksum[CHECKSUM_SIZE];
    TRY(checksum_of(reader->state, data, (size_t)size, checksum));
    if (memcmp(data + CHECKSUM_AT, checksum, CHECKSUM_SIZE) != 0)
        return -1;
    Span payload = {data + HEADER_SIZE, data + size}, value;
    TRY(*payload.at == (ENVELOPE_VALUE << 3 | DELIMITED) ? take_field(&payload, &value) : -1);
    return is_empty(payload) ? read_node(reader, value, 0) : -1;
}

PyObject *read_value(State *state, PyObject *data, PyObject *decoder)
{
    Reader reader = {.state = state, .data = data, .decoder = decoder};
    PyObject *value = read_envelope(&reader) < 0 ? NULL : reader.stack[--reader.height];
    drop(&reader, 0);
    PyMem_Free(reader.stack);
    return value;
}
