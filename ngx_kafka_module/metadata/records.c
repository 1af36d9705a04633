#include "metadata/records.h"

#include "protocol/schema_tables.h"
#include "metadata/records.def"
#include "protocol/schema_end.h"
