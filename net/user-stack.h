/*
 * The router of a user netdev: libslirp, on a thread of its own. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <libslirp.h>

typedef struct UserStack UserStack;

typedef struct UserForward {
    bool udp;
    struct in_addr host, guest;
    uint16_t host_port, guest_port;
} UserForward;

/* Each frame is one message on *@sock, which is the caller's and does not block. */
UserStack *user_stack_new(const char *name, const SlirpConfig *config, int *sock, Error **errp);
/* Only before the start. */
bool user_stack_forward(UserStack *stack, const UserForward *forward, Error **errp);
bool user_stack_start(UserStack *stack, Error **errp);
void user_stack_free(UserStack *stack);

/* ---- user-guard.c. Context: any thread. ---- */

typedef struct UserGuard {
    bool no_loopback;    /* the host's is out of bounds */
    bool no_new_sockets; /* the guest has its share of descriptors */
} UserGuard;

typedef enum UserVerdict {
    USER_DROP,
    USER_PASS,
    USER_FRAGMENT, /* it may pass, and libslirp will keep it; only IPv4's are put together */
} UserVerdict;

/* Whether libslirp may have this frame of the guest's. */
UserVerdict user_guard_judge(UserGuard guard, const uint8_t *frame, size_t size);
