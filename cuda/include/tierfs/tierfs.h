/* libtierfs: saves GPU and host buffers straight into the RAM tier of a tierfs mount.
 *
 * A function that returns int gives 0, or an errno value and a message in tierfs_error(). Each
 * handle is for one thread at a time; different handles may be used at once. Handles do not pass
 * through fork(). GPU memory and streams belong to a device's primary context, as all do that come
 * from the CUDA runtime. A stream is a cudaStream_t or CUstream; NULL is the default stream.
 */
#ifndef TIERFS_TIERFS_H_
#define TIERFS_TIERFS_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last failed call failed. Valid until its next failure. */
const char* tierfs_error(void);

typedef enum tierfs_format {
  TIERFS_RAW = 0,         /* The buffers, one after another. Names are ignored. */
  TIERFS_SAFETENSORS = 1, /* Takes tierfs_save_add_tensor() and tierfs_save_set_metadata(). */
  TIERFS_ZIP = 2,         /* An uncompressed member for each buffer, aligned to 64 bytes. */
  TIERFS_ZIP_SERIES = 4   /* Such archives end to end. A buffer with no name ends one, and is stored
                             as it is; it may be empty. The buffers keep their order. */
} tierfs_format;

/* One save of one file: create it, add buffers, start it, wait for it, free it. */
typedef struct tierfs_save tierfs_save;

int tierfs_save_create(const char* path, tierfs_format format, tierfs_save** save);

/* `data` is device, managed, pinned or pageable memory. It is not read before the start. */
int tierfs_save_add(tierfs_save* save, const char* name, const void* data, size_t size);
/* The same for `count` buffers, for callers to whom a call is costly. It stops at a failure. */
int tierfs_save_add_all(tierfs_save* save, size_t count, const char* const* names,
                        const void* const* data, const size_t* sizes);
/* `dtype` is one of safetensors' names, such as "F32" or "BF16". `size` must suit the shape. */
int tierfs_save_add_tensor(tierfs_save* save, const char* name, const void* data, size_t size,
                           const char* dtype, const uint64_t* shape, size_t rank);
int tierfs_save_set_metadata(tierfs_save* save, const char* key, const char* value);

/* The save comes after the work that is now in `stream`, and later work in it comes after the
 * save has read the buffers. Without this call, that is the device's default stream. */
int tierfs_save_set_stream(tierfs_save* save, int device, void* stream);

/* Lends device memory for a snapshot, so that later work waits only for a copy within the GPU. It
 * is used in `side_stream`, and is free for whatever enters that stream after the start. It is
 * ignored if it is smaller than tierfs_save_snapshot_size(). */
int tierfs_save_set_snapshot(tierfs_save* save, int device, void* memory, size_t size,
                             void* side_stream);
/* Call it after the last buffer is added. */
int tierfs_save_snapshot_size(tierfs_save* save, int device, size_t* size);

/* Where the buffer that is `index`-th in the file begins. Call it after the last is added. */
int tierfs_save_offset(tierfs_save* save, size_t index, uint64_t* offset);

/* For a blocking save that stands in for another library's, to which the caller turns after any
 * failure. Call it first: the save counts as open from now on. `in_place` is 1 if that library
 * would truncate the file, and 0 if it would rename another over it.
 *
 * The save fails, having written nothing, where it would be written as an ordinary file, or if the
 * file that it replaces is open. Its failure holds no other file back. Device buffers must be
 * valid, but may change meanwhile: the file then has some old bytes and some new, and opens. */
int tierfs_save_stand_in(tierfs_save* save, int in_place);

/* Returns once host buffers may be changed or freed, and device buffers may be in their stream.
 * A thread of the library then puts the file in place, after those that the calling thread started
 * earlier. It first waits for an earlier save of the same path, and for all but three others. */
int tierfs_save_start(tierfs_save* save);
/* Starts the save if need be, and returns once the file is in place. After a failure, the path has
 * what it had before. */
int tierfs_save_wait(tierfs_save* save);
/* After the start: why the save takes a slow path, such as off a mount; NULL if it does not. */
const char* tierfs_save_warning(const tierfs_save* save);
/* Waits for a save that was started. Takes NULL. */
void tierfs_save_free(tierfs_save* save);

/* A mark around a save of several files, however they are written: a flush takes all or none of
 * it. Begin it, save, finish it, free it. If it is freed unfinished, or the process dies, the save
 * is held back. Marks nest. In a forked child, finishing or freeing the parent's does nothing. */
typedef struct tierfs_saving tierfs_saving;

/* Covers all changes in the folder `path`, by any process. A file, or a path that does not exist,
 * stands for the nearest folder above it. With NULL, it covers what this process and its
 * descendants change, on all of the user's mounts. Off a mount, it succeeds and does nothing. */
int tierfs_saving_begin(const char* path, tierfs_saving** saving);
/* The same, for a library whose caller may save more files just before or after it. No flush cuts
 * through the mark, but the save begins and ends at a pause, as one without a mark does. Its
 * end waits for no other save, and freeing it unfinished holds back only what changed inside it. */
int tierfs_saving_begin_part(const char* path, tierfs_saving** saving);
/* Why a mount could not be marked, as when its daemon is older than this library; or NULL. */
const char* tierfs_saving_warning(const tierfs_saving* saving);
/* Waits for this process's saves. Fails, and holds the whole save back, if the last save of a file
 * inside the mark failed after tierfs_save_start(). */
int tierfs_saving_finish(tierfs_saving* saving);
/* Waits for this process's saves, unless the mark was finished. Takes NULL. */
void tierfs_saving_free(tierfs_saving* saving);

/* 1 if the folder that `path` names a file in is on a tierfs mount, else 0. */
int tierfs_is_on_mount(const char* path);

/* Says that files of about these sizes, at most 64, will soon be saved on that mount. A thread then
 * gets slots ready for them, if RAM is plentiful. After a save, it does so unasked. */
int tierfs_expect(const char* path, size_t count, const uint64_t* sizes);

/* Reads one version of a file: straight from the RAM tier if it is there, else as any file. */
typedef struct tierfs_load tierfs_load;

int tierfs_load_open(const char* path, tierfs_load** load);
uint64_t tierfs_load_size(const tierfs_load* load);
int tierfs_load_is_direct(const tierfs_load* load); /* 1 if it reads from the RAM tier, else 0. */
/* Fills device or host memory. A copy to a device comes after the work in `stream`, and is
 * complete on return. */
int tierfs_load_read(tierfs_load* load, uint64_t offset, void* data, size_t size, void* stream);
void tierfs_load_close(tierfs_load* load); /* Takes NULL. */

/* Waits for this process's saves, then flushes the mount of `path`, as `tierfs flush-now` does. Off
 * a mount, it syncs `path`, and flushes the mounts below it. Fails if `path` was left, if it or a
 * file below it is held back, and, once, if the last save of such a file failed after
 * tierfs_save_start(). `warning` may be NULL; it is set as by tierfs_save_warning(). */
int tierfs_flush(const char* path, const char** warning);

/* Waits for this process's saves, and unpins and gives back all its slots. */
void tierfs_release(void);

typedef enum tierfs_counter {
  TIERFS_PINNED_BYTES = 0,     /* Of slots that are registered with CUDA now. */
  TIERFS_MAPPED_BYTES = 1,     /* Of slots that are mapped now, pinned or not. */
  TIERFS_REGISTRATIONS = 2,    /* How many times a slot was registered. */
  TIERFS_DIRECT_SAVES = 3,     /* Finished saves that went through a slot. */
  TIERFS_SNAPSHOTS = 4,        /* Snapshots that were taken within a GPU. */
  TIERFS_GPU_CHECKED_BYTES = 5 /* That the kernel has checksummed, and not the CPU. */
} tierfs_counter;

/* Of this process; 0 for a counter that this library does not know. */
uint64_t tierfs_count(tierfs_counter counter);

#ifdef __cplusplus
}
#endif

#endif /* TIERFS_TIERFS_H_ */
