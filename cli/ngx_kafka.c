/* ngx-kafka: the tools that go with the module. */

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"

typedef struct {
    const char *name;
    const char *synopsis;
    int         argument_count;
    const char *flag; /* which may come before them */
    int (*run)(char **arguments);
    const char *help;
} command_t;

static const command_t commands[] = {
    {"passwd", "[-D] FILE USER", 2, "-D", kf_passwd_command,
     "    Adds a user to a users file, or changes the password; -D deletes the user.\n"
     "    Asks for the password on a terminal, or else reads one line of input.\n"
     "    Exits with 0 if it is done, 2 if not.  Reload nginx afterwards.\n"},
    {"verify", "PATH", 1, NULL, kf_verify_command,
     "    Checks the data directory of a stopped broker, and changes nothing in it.\n"
     "    Exits with 0 if it is sound, 1 if it is damaged, 2 if it cannot be checked.\n"},
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static void
describe(FILE *out, const command_t *command)
{
    fprintf(out, "usage: ngx-kafka %s %s\n%s", command->name, command->synopsis,
            command->help);
}

static bool
asks_for_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static int
run(const command_t *command, int count, char **arguments)
{
    if (count == 1 && asks_for_help(arguments[0])) {
        describe(stdout, command);
        return KF_EXIT_OK;
    }

    bool flagged =
        count > 0 && command->flag != NULL && strcmp(arguments[0], command->flag) == 0;

    if (count - flagged != command->argument_count) {
        describe(stderr, command);
        return KF_EXIT_TROUBLE;
    }

    return command->run(arguments);
}

static int
dispatch(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < COMMAND_COUNT; i++) {
        if (strcmp(argv[1], commands[i].name) == 0) {
            return run(&commands[i], argc - 2, argv + 2);
        }
    }

    bool asked = argc > 1 && asks_for_help(argv[1]);

    if (argc > 1 && !asked) {
        fprintf(stderr, "ngx-kafka: no such command\n");
    }

    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        describe(asked ? stdout : stderr, &commands[i]);
    }

    return asked ? KF_EXIT_OK : KF_EXIT_TROUBLE;
}

int
main(int argc, char **argv)
{
    int status = dispatch(argc, argv);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("ngx-kafka: cannot write the output");
        return KF_EXIT_TROUBLE;
    }

    return status;
}
