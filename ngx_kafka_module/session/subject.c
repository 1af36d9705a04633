#include <limits.h>
#include <openssl/err.h>
#include <openssl/x509.h>

#include "base/each.h"
#include "session/subject.h"

#define MAX_OID_LEN 256

typedef STACK_OF(ASN1_TYPE) parts_t;

/* The other attributes go by their number. */
static const struct {
    int         nid;
    const char *keyword;
} keywords[] = {
    {NID_commonName, "CN"},        {NID_countryName, "C"},
    {NID_localityName, "L"},       {NID_stateOrProvinceName, "ST"},
    {NID_organizationName, "O"},   {NID_organizationalUnitName, "OU"},
    {NID_streetAddress, "STREET"}, {NID_domainComponent, "DC"},
    {NID_userId, "UID"},
};

static const char *
keyword_of(const ASN1_OBJECT *oid)
{
    for (size_t i = 0; i < KF_COUNT(keywords); i++) {
        if (keywords[i].nid == OBJ_obj2nid(oid)) {
            return keywords[i].keyword;
        }
    }

    return NULL;
}

static bool
is_text(const ASN1_TYPE *value)
{
    return ASN1_tag2bit(value->type)
           & (B_ASN1_PRINTABLESTRING | B_ASN1_T61STRING | B_ASN1_IA5STRING
              | B_ASN1_BMPSTRING | B_ASN1_UTF8STRING);
}

static bool
is_blank(unsigned char byte)
{
    return byte == ' ' || byte == '\r';
}

static bool
spell_text(BIO *out, const ASN1_STRING *value)
{
    unsigned char *text = NULL;
    int            len = ASN1_STRING_to_UTF8(&text, value);
    int            start = 0, end = len;
    bool           is_good = len >= 0;

    while (start < len && is_blank(text[start])) {
        start++;
    }

    while (end > start && is_blank(text[end - 1])) {
        end--;
    }

    for (int i = 0; is_good && i < len; i++) {
        bool is_escaped = i < start || i >= end || strchr(",=+<>#;\"\\", text[i]) != NULL;

        is_good = text[i] == '\0'
                      ? BIO_puts(out, "\\00") > 0
                      : BIO_printf(out, "%s%c", is_escaped ? "\\" : "", text[i]) > 0;
    }

    OPENSSL_free(text);

    return is_good;
}

static bool
spell_hex(BIO *out, const ASN1_TYPE *value)
{
    unsigned char *der = NULL;
    int            len = i2d_ASN1_TYPE(value, &der);
    bool           is_good = len > 0 && BIO_puts(out, "#") > 0;

    for (int i = 0; is_good && i < len; i++) {
        is_good = BIO_printf(out, "%02x", der[i]) > 0;
    }

    OPENSSL_free(der);

    return is_good;
}

/* X509_NAME's own entries hide an empty RDN, and the encoding of a value. */
static parts_t *
parts_of(const ASN1_TYPE *whole, int type)
{
    if (whole->type != type) {
        return NULL;
    }

    const unsigned char *der = ASN1_STRING_get0_data(whole->value.asn1_string);
    long                 len = ASN1_STRING_length(whole->value.asn1_string);

    return type == V_ASN1_SET ? d2i_ASN1_SET_ANY(NULL, &der, len)
                              : d2i_ASN1_SEQUENCE_ANY(NULL, &der, len);
}

static bool
spell_pair(BIO *out, const ASN1_OBJECT *oid, const ASN1_TYPE *value)
{
    const char *keyword = keyword_of(oid);
    char        number[MAX_OID_LEN];
    int         len = OBJ_obj2txt(number, sizeof(number), oid, 1);

    return len > 0 && len < MAX_OID_LEN
           && BIO_printf(out, "%s=", keyword != NULL ? keyword : number) > 0
           && (keyword != NULL && is_text(value)
                   ? spell_text(out, value->value.asn1_string)
                   : spell_hex(out, value));
}

static bool
spell_attribute(BIO *out, const ASN1_TYPE *attribute)
{
    parts_t *pair = parts_of(attribute, V_ASN1_SEQUENCE);
    bool     is_good = sk_ASN1_TYPE_num(pair) == 2
                   && sk_ASN1_TYPE_value(pair, 0)->type == V_ASN1_OBJECT
                   && spell_pair(out, sk_ASN1_TYPE_value(pair, 0)->value.object,
                                 sk_ASN1_TYPE_value(pair, 1));

    sk_ASN1_TYPE_pop_free(pair, ASN1_TYPE_free);

    return is_good;
}

static bool
spell_rdn(BIO *out, const ASN1_TYPE *rdn)
{
    parts_t *attributes = parts_of(rdn, V_ASN1_SET);
    bool     is_good = sk_ASN1_TYPE_num(attributes) > 0;

    for (int i = 0; is_good && i < sk_ASN1_TYPE_num(attributes); i++) {
        is_good = (i == 0 || BIO_puts(out, "+") > 0)
                  && spell_attribute(out, sk_ASN1_TYPE_value(attributes, i));
    }

    sk_ASN1_TYPE_pop_free(attributes, ASN1_TYPE_free);

    return is_good;
}

/* The last RDN comes first; within one, the order is kept. */
static bool
spell_name(BIO *out, const X509_NAME *name)
{
    const unsigned char *der;
    size_t               len;

    if (!X509_NAME_get0_der(name, &der, &len) || len > KF_MAX_SUBJECT_BYTES) {
        return false;
    }

    parts_t *rdns = d2i_ASN1_SEQUENCE_ANY(NULL, &der, (long) len);
    bool     is_good = rdns != NULL;

    for (int i = sk_ASN1_TYPE_num(rdns) - 1; is_good && i >= 0; i--) {
        is_good = spell_rdn(out, sk_ASN1_TYPE_value(rdns, i))
                  && (i == 0 || BIO_puts(out, ",") > 0);
    }

    sk_ASN1_TYPE_pop_free(rdns, ASN1_TYPE_free);

    return is_good;
}

kf_str_t
kf_certificate_subject(kf_arena_t *arena, kf_str_t der)
{
    const unsigned char *next = (const unsigned char *) der.data;
    kf_str_t             subject = KF_NULL_STR;

    if (der.len == 0 || der.len > LONG_MAX) {
        return subject;
    }

    /* nginx would blame what is left in OpenSSL's queue on its next call. */
    ERR_set_mark();

    X509 *certificate = d2i_X509(NULL, &next, (long) der.len);
    BIO  *out = BIO_new(BIO_s_mem());

    if (certificate != NULL && out != NULL
        && spell_name(out, X509_get_subject_name(certificate))) {
        char  *text;
        size_t len = (size_t) BIO_get_mem_data(out, &text);

        subject = kf_arena_copy(arena, (kf_str_t){len > 0 ? text : "", len});
    }

    BIO_free(out);
    X509_free(certificate);
    ERR_pop_to_mark();

    return subject;
}
