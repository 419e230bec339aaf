/* The module hubdesc.values._compiled, whose functions _compiled.pyi describes, and the checksum. */

#include "codec.h"

enum { SHORT_PAYLOAD = 2048 };

static void fill_crc_tables(State *state)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int following = 0; following < 16; following++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
            state->crc_tables[following][byte] = crc;
        }
    }
}

/* As zlib.crc32, for so few bytes that calling it would take longer than the sum. */
static uint32_t short_crc32(State *state, const uint8_t *bytes, size_t size, uint32_t crc)
{
    crc = ~crc;
    for (; size >= 16; size -= 16, bytes += 16) {
        uint32_t next = 0;
        for (int place = 4; place < 16; place++)
            next ^= state->crc_tables[15 - place][bytes[place]];
        for (int place = 0; place < 4; place++)
            next ^= state->crc_tables[15 - place][(uint8_t)(bytes[place] ^ crc >> 8 * place)];
        crc = next;
    }
    for (; size > 0; size--, bytes++)
        crc = crc >> 8 ^ state->crc_tables[0][(uint8_t)(crc ^ *bytes)];
    return ~crc;
}

static int long_crc32(State *state, const uint8_t *bytes, size_t size, uint32_t *crc)
{
    PyObject *view = PyMemoryView_FromMemory((char *)bytes, (Py_ssize_t)size, 0x100 /* read-only */);
    PyObject *result = view ? PyObject_CallFunction(state->crc32, "Ok", view, (unsigned long)*crc) : NULL;
    Py_XDECREF(view);
    if (!result)
        return -1;
    *crc = (uint32_t)PyLong_AsUnsignedLongMask(result);
    Py_DECREF(result);
    return 0;
}

/* The four bytes that belong in the header of this data. */
int checksum_of(State *state, const uint8_t *data, size_t size, uint8_t *checksum)
{
    uint32_t crc = short_crc32(state, data, CHECKSUM_AT, 0);
    if (size - HEADER_SIZE <= SHORT_PAYLOAD)
        crc = short_crc32(state, data + HEADER_SIZE, size - HEADER_SIZE, crc);
    else
        TRY(long_crc32(state, data + HEADER_SIZE, size - HEADER_SIZE, &crc));
    for (int place = 0; place < CHECKSUM_SIZE; place++)
        checksum[place] = (uint8_t)(crc >> 8 * place);
    return 0;
}

static PyObject *or_not_implemented(PyObject *result)
{
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_NotImplemented);
}

static PyObject *call_write(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "write takes a value, a limit and an encoder");
    Py_ssize_t limit = PyLong_AsSsize_t(arguments[1]);
    if (limit < 0)
        return or_not_implemented(NULL);
    State *state = PyModule_GetState(module);
    return or_not_implemented(write_value(state, arguments[0], (size_t)limit, arguments[2]));
}

static PyObject *call_read(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 2 || !PyBytes_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "read takes bytes and a decoder");
    return or_not_implemented(read_value(PyModule_GetState(module), arguments[0], arguments[1]));
}

static int set_up(PyObject *module)
{
    State *state = PyModule_GetState(module);
    PyObject *zlib = PyImport_ImportModule("zlib");
    if (!zlib)
        return -1;
    state->crc32 = PyObject_GetAttrString(zlib, "crc32");
    Py_DECREF(zlib);
    fill_crc_tables(state);
    state->part = state->crc32 ? PyUnicode_InternFromString("part") : NULL;
    return state->part ? 0 : -1;
}

static void tear_down(void *module)
{
    State *state = PyModule_GetState(module);
    Py_CLEAR(state->crc32);
    Py_CLEAR(state->part);
    for (int slot = 0; slot < KNOWN_KEYS; slot++)
        Py_CLEAR(state->known_keys[slot].key);
}

static PyMethodDef functions[] = {
    {"write", (PyCFunction)(void (*)(void))call_write, METH_FASTCALL, NULL},
    {"read", (PyCFunction)(void (*)(void))call_read, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)set_up}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "hubdesc.values._compiled",
    .m_size = sizeof(State),
    .m_methods = functions,
    .m_slots = slots,
    .m_free = tear_down,
};

PyMODINIT_FUNC PyInit__compiled(void)
{
    return PyModuleDef_Init(&definition);
}
