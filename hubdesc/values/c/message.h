/* Where the fields of one FlexibleData are, in bytes that may be anything. */

#include "codec.h"

#define BIT(field) (1u << (field))
#define RUN_FIELDS (BIT(ITEMS) | BIT(STRINGS) | BIT(INTS) | BIT(FLOATS) | BIT(ORDER) | BIT(INNER_KEYS) \
                    | BIT(STRING_LINES))
#define REPEATED_FIELDS (BIT(ITEMS) | BIT(KEYS) | BIT(STRINGS) | BIT(KEY_ITEMS) | BIT(INNER_KEYS))

/* A repeated field's span has all its entries with their tags, and any other's has its content. */
typedef struct {
    uint32_t present;
    uint64_t type, number;
    Span fields[FIELD_COUNT];
} Message;

static inline int is_empty(Span span)
{
    return span.at == span.end;
}

static inline int take_fixed64(Span *span, uint64_t *bits)
{
    if (span->end - span->at < 8)
        return -1;
    *bits = 0;
    for (int place = 0; place < 8; place++)
        *bits |= (uint64_t)span->at[place] << 8 * place;
    span->at += 8;
    return 0;
}

/* Takes the packed layout's fields only, in the order and the spelling that protobuf writes. */
static int parse(Span bytes, Message *message)
{
    *message = (Message){0};
    uint64_t last = 0, tag;
    while (!is_empty(bytes)) {
        const uint8_t *start = bytes.at;
        TRY(take_varint(&bytes, &tag));
        uint64_t field = tag >> 3;
        if (field < last || field >= FIELD_COUNT || field == 0 || (field > A_STRING && field < ITEMS))
            return -1;
        int is_varint = field == TYPE || field == AN_INT || field == A_BOOL;
        int is_repeated = (REPEATED_FIELDS & BIT(field)) != 0;
        if ((tag & 7) != (is_varint ? VARINT : field == A_FLOAT ? FIXED64 : DELIMITED))
            return -1;
        if ((field == last && !is_repeated) || (field == AN_INT && message->type != TYPE_INT))
            return -1;
        Span content = {0}, *span = &message->fields[field];
        if (is_varint)
            TRY(take_varint(&bytes, field == TYPE ? &message->type : &message->number));
        else
            TRY(field == A_FLOAT ? take_fixed64(&bytes, &message->number) : take_sized(&bytes, &content));
        *span = is_repeated ? (Span){field == last ? span->at : start, bytes.at} : content;
        message->present |= BIT(field);
        last = field;
    }
    return 0;
}
