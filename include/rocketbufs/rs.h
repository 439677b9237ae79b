#ifndef ROCKETBUFS_RS_H_
#define ROCKETBUFS_RS_H_

/* RocketStreams for C, and for languages that call C. Each call stands for the one of the same name
 * in `rs::RsManager`, and streams.h gives its contract.
 *
 * A call that returns `int` gives 0, or the number of a `rocketnet::Errc`; `rs_last_error` then
 * says why. */

#include <stddef.h>
#include <stdint.h>

#include "rocketnet/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rs_manager rs_manager;

/* Names a stream on every node. Never 0. */
typedef uint64_t rs_id;

/* A contiguous piece of a stream's ring. It owns nothing, and may be copied. */
typedef struct rs_chunk {
  rs_id stream;
  void* data;
  size_t size;
  uint64_t sequence; /* How many chunks the stream had before it. A jump means some were missed. */
  uint64_t ring;     /* These two are the manager's. */
  uint64_t position;
} rs_chunk;

typedef void (*rs_inbound_fn)(const rs_chunk* chunk, void* user);
typedef void (*rs_outbound_fn)(void* context, void* user);
typedef void (*rs_stream_fn)(rs_id stream, const char* name, int began, void* user);

/* Why this thread's last failed call failed. Valid until its next one. */
ROCKET_EXPORT const char* rs_last_error(void);

ROCKET_EXPORT int rs_open(const char* config_path, rs_manager** manager);
/* Takes NULL too. Not from a callback. */
ROCKET_EXPORT void rs_close(rs_manager* manager);
/* The address of the listener with this index, or NULL. Valid until `rs_close`. */
ROCKET_EXPORT const char* rs_address(const rs_manager* manager, size_t index);

/* A `ring_bytes` of 0 means the config file's `ring-size`. */
ROCKET_EXPORT int rs_create_stream(rs_manager* manager, const char* name, size_t ring_bytes,
                                   rs_id* stream);
ROCKET_EXPORT int rs_destroy_stream(rs_manager* manager, rs_id stream);

ROCKET_EXPORT int rs_set_outbound(rs_manager* manager, const char* node, rs_id stream);
ROCKET_EXPORT int rs_drop_outbound(rs_manager* manager, const char* node, rs_id stream);
ROCKET_EXPORT int rs_set_inbound(rs_manager* manager, const char* name);
ROCKET_EXPORT int rs_drop_inbound(rs_manager* manager, const char* name);

ROCKET_EXPORT int rs_allocate_chunk(rs_manager* manager, rs_id stream, size_t size,
                                    rs_chunk* chunk);
ROCKET_EXPORT int rs_disseminate_chunk(rs_manager* manager, const rs_chunk* chunk, size_t size,
                                       void* context);
ROCKET_EXPORT void rs_abandon_chunk(rs_manager* manager, const rs_chunk* chunk);

/* A NULL function removes the callback. */
ROCKET_EXPORT int rs_outbound_callback(rs_manager* manager, rs_outbound_fn callback, void* user);
ROCKET_EXPORT int rs_inbound_callback(rs_manager* manager, rs_inbound_fn callback, void* user);
ROCKET_EXPORT int rs_stream_callback(rs_manager* manager, rs_stream_fn callback, void* user);

ROCKET_EXPORT int rs_data_consumed(rs_manager* manager, rs_id stream, size_t size);
/* 1 or 0. */
ROCKET_EXPORT int rs_chunk_is_valid(const rs_manager* manager, const rs_chunk* chunk);
/* `use_chunk`, copying `chunk->size` bytes. 1 if the copy is good, and otherwise 0. */
ROCKET_EXPORT int rs_copy_chunk(const rs_manager* manager, const rs_chunk* chunk,
                                void* destination);

#ifdef __cplusplus
}
#endif

#endif
