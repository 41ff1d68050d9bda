/*
 * What the parts of the records share. Context: control, with the nodes claimed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/graph.h"
#include "block/record.h"

/* What this process knows of a node. */
typedef struct Note {
    bool overlaid;     /* an overlay has taken its place */
    bool frozen;       /* and it still is the disk as it was then */
    bool marked;       /* and its marker says so */
    bool merging;      /* a commit writes to it */
    bool retired;      /* it has been made read-only, so that its stamp holds */
    bool is_successor; /* a marker may lead to its file */
    char *name;        /* of a passed file, when it became the disk */
    char *successor;   /* the name of a node that has taken its place in another way */

    bool tracking;     /* it has its recorded bitmaps, and the locks that they rely on */
    bool lock_kept;    /* in systemd's store */
    bool bitmaps_kept; /* the same */
    bool guest_waits;  /* for the next server */
} Note;

Note *note_of(BlockNode *node);

static inline const Note *note_peek(const BlockNode *node)
{
    static const Note none;

    return node->note ?: &none;
}

/* ---- image.c: which image a node has, and in what state ---- */

typedef struct Image {
    const BlockNode *protocol;
    int fd; /* borrowed; -1 unless it is a regular file */
    nlink_t links;
    uint64_t identity; /* tells it from another image that came to have its name; may be 0 */
    char *name;        /* its absolute path, or its address */
    char *place;       /* of a marker that is not an attribute */
} Image;

Image image_find(const BlockNode *node);
/* Without .protocol. With no name @given, .name and .place may be NULL. */
Image image_of_descriptor(int fd, const char *given);
void image_clear(Image *image);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Image, image_clear)

/* Starts the id of an image that is no regular file. */
#define IMAGE_ID_OTHER "other:"
/* What tells the image from any other, also after a reboot. NULL if it has no content. */
char *image_id(const BlockNode *node);

typedef enum StampTime {
    STAMP_FOUND, /* when the node took the image */
    STAMP_NOW,
    STAMP_SETTLED, /* now, on stable storage, and so that the next write will change it */
} StampTime;

/*
 * A word that changes with the image: for a regular file its size and mtime, and for any other its
 * size and a digest of its start. NULL if it cannot be had.
 */
char *image_stamp(const BlockNode *node, StampTime time);

/* NULL if it cannot be read. */
char *state_boot_id(void);

/* ---- directory.c ---- */

/* The file in @directory for what is known by @key. */
char *state_path(const char *directory, const char *key, const char *suffix);
/* These two are atomic and durable, and return 0 or an errno. */
int state_store(const char *path, const char *text, mode_t mode);
int state_remove(const char *path);
/* The same for the JSON record with the @suffix of @node's image. NULL removes it. */
bool state_store_json(const BlockNode *node, const char *suffix, const json_t *record,
                      Error **errp);
/* NULL if there is none that this version can read. */
json_t *state_load_json(const BlockNode *node, const char *suffix);

/* ---- marker-place.c: where a marker's text is kept. Context: without the BQL. ---- */

#define MARKER_TEXT_MAX (PATH_MAX + 256)
/* Everybody who opens the image has to be able to read it, whatever the umask. */
#define MARKER_MODE (S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH)

/*
 * These two return the length of the text, or -errno: -ENOENT if there is no marker. *@place
 * becomes the file that was looked at last, if any.
 */
int marker_load_file(const char *path, char *text, char **place);
int marker_load_text(const BlockNode *node, char *text, char **place);
bool marker_store_text(const BlockNode *node, const char *text, Error **errp);
/* Returns 0 or an errno. */
int marker_remove_text(const BlockNode *node);
/* Make those of a network image the server's own files. Context: start-up. */
void marker_claim_places(const BlockNode *node);

/* ---- marker.c: a durable note on an image, which says that the disk goes on in another ---- */

typedef enum MarkerState {
    MARKER_NONE,
    MARKER_FROZEN,  /* the disk as it was; what came since is in the peer, its overlay */
    MARKER_MERGING, /* the same, but some of the peer has been written into it */
    MARKER_MERGED,  /* version 1: an overlay that has been committed into the peer */
    MARKER_MOVED,   /* the peer has the disk, and does not need this image */
} MarkerState;

/* For a stamp or a format that there is none of. */
#define MARKER_UNKNOWN "-"

typedef struct Marker {
    MarkerState state;
    char *format;
    uint64_t identity, peer_identity;
    char *stamp, *peer_format; /* NULL in version 1 */
    char *peer;                /* its absolute path */
    char *place;               /* the file that holds the marker; NULL for an attribute */
} Marker;

void marker_clear(Marker *marker);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Marker, marker_clear)

bool marker_read(const BlockNode *node, Marker *marker, Error **errp);
/* The copy that is kept for the name @path, which outlasts the image. */
bool marker_read_by_name(const char *path, Marker *marker, Error **errp);
/* These are atomic, and on stable storage if they succeed. They take care of that copy too. */
bool marker_store(const BlockNode *node, const Marker *marker, Error **errp);
bool marker_write(const BlockNode *node, MarkerState state, const BlockNode *peer, Error **errp);
bool marker_remove(const BlockNode *node, Error **errp);
bool marker_remove_by_name(const char *path, Error **errp);

/*
 * A guest that started has been given the files that it found under the name @path. So the markers
 * that lead there mean whatever has that name, until a new one is written.
 */
void marker_renew_name(const char *path);
bool marker_name_is_renewed(const char *path);
/* From now on the copies in the directories of confined servers count too. For the tools. */
void marker_search_servers(void);

bool marker_leads_to(const Marker *marker, const BlockNode *peer);
/* Hint at how the operator removes the marker of the image @name, @when. */
void marker_hint(const Marker *marker, const char *name, const char *when, Error **errp);

/* ---- follow.c ---- */

BlockNode *follow_resolve(BlockNode *node, const BlockUser *user, Error **errp);
/* Lead the user at @edge to the image that has the disk now, or refuse. */
bool follow_markers(BlockEdge *edge, Error **errp);
/* Whether the marker of @node leads to a file that this server may have. */
bool follow_is_allowed(const BlockNode *node, const Marker *marker, Error **errp);
/* Hint at what to do about the marker of @name. *@errp has the cause. Returns false. */
bool follow_refuse(const char *name, const Marker *marker, Error **errp);
/* Skip the successors that have been deleted after a further move. */
bool follow_deleted(Marker *marker, Error **errp);

/* ---- guest.c ---- */

/* The guests on @old may be given @successor from now on. */
void guest_record_succeed(const BlockNode *old, const BlockNode *successor);
/* No running guest has seen the writes that @node may lack. */
bool guest_accept_loss(BlockNode *node, Error **errp);

/* ---- renew.c ---- */

/* Give @blk, which has no request in flight, the files that have its images' names now. */
bool renew_images(BlockBackend *blk, Error **errp);

/* ---- handover.c ---- */

bool handover_check(const BlockBackend *blk, StampTime time, Error **errp);

/* ---- tracking.c ---- */

void tracking_begin(BlockNode *node);
/* The node is flushed, and takes no more writes. */
void tracking_end(BlockNode *node);
/* Bring systemd's store up to date. */
void tracking_keep(BlockNode *node);
void tracking_move(BlockNode *old, BlockNode *successor);

/* ---- limits.c ---- */

void limits_restore(BlockBackend *blk);
/* The exports above @successor were those of @old. */
void limits_move(BlockNode *old, BlockNode *successor);
