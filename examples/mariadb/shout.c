// SHOUT(text), a user-defined function that gives the start of a text in capitals.
#include <ctype.h>
#include <mysql.h>
#include <stdlib.h>
#include <string.h>

enum { ROOM = 48 };

my_bool shout_init(UDF_INIT *function, UDF_ARGS *arguments, char *message) {
    if (arguments->arg_count != 1) {
        strcpy(message, "SHOUT takes one argument");
        return 1;
    }
    arguments->arg_type[0] = STRING_RESULT;
    function->maybe_null = 1;
    return 0;
}

char *shout(UDF_INIT *function, UDF_ARGS *arguments, char *result, unsigned long *length,
            char *is_null, char *error) {
    // The leak: this should have written to `result`, which the server owns.
    char *loud = malloc(ROOM);
    if (!loud || !arguments->args[0]) {
        *is_null = 1;
        return NULL;
    }
    *length = arguments->lengths[0] < ROOM ? arguments->lengths[0] : ROOM;
    for (unsigned long i = 0; i < *length; i++) loud[i] = toupper((unsigned char)arguments->args[0][i]);
    return loud;
}
