/* The field tables of the census and of the view, apart from what needs an event loop. */

#include "status/view.h"

#include "protocol/schema_tables.h"
#include "status/census.def"
#include "status/view.def"
#include "protocol/schema_end.h"
