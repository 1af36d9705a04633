/* The commands of ngx-kafka.  Each takes its own arguments and gives the exit status. */

#ifndef KF_COMMANDS_H
#define KF_COMMANDS_H

enum {
    KF_EXIT_OK,
    KF_EXIT_DAMAGED,
    KF_EXIT_TROUBLE /* wrong usage, or the work could not be done */
};

int kf_passwd_command(char **arguments);
int kf_verify_command(char **arguments);

#endif
