/* Oarlock's C interface. A program built against it runs with every later liboarlock.so.1.
 *
 * Errors      A function that can fail gives a status, and oarlock_error_message() says why. It
 *             then has set the handles that it was to give to NULL, and changed nothing else. NULL
 *             is an error wherever it is not said to be allowed.
 * Ownership   A handle that a function gives is yours to release, once, in any order. Releasing
 *             NULL does nothing. What you pass is needed only during the call, except as noted.
 * Threads     Any number of threads may use a handle at once, until one of them releases it.
 * Structs     Those with `struct_size` may gain members: zero them, and set it to their sizeof.
 *             Zero is the default of every other member. Those that only Oarlock fills in may grow
 *             at the end, so do not copy them. The rest, such as oarlock_tensor, never change.
 * Callbacks   They may be called on any thread, and must not throw or longjmp. */
#ifndef OARLOCK_OARLOCK_H_
#define OARLOCK_OARLOCK_H_

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define OARLOCK_API __attribute__((visibility("default")))
#else
#define OARLOCK_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The release of the library that is loaded, such as "0.1.0". */
OARLOCK_API const char* oarlock_version(void);

/* ---- Errors ---- */

/* Later releases may add kinds of error. */
typedef int32_t oarlock_status;
enum {
  OARLOCK_OK = 0,
  OARLOCK_MODEL_ERROR = 1,   /* The file is missing or malformed, or uses something unsupported. */
  OARLOCK_INPUT_ERROR = 2,   /* An argument is wrong, or does not fit the model. */
  OARLOCK_DEVICE_ERROR = 3,  /* A device is absent, or it, its memory or a thread pool failed. */
  OARLOCK_CANCELLED = 4,     /* The run was stopped on request. */
  OARLOCK_TIMEOUT = 5,       /* The run passed its deadline. */
  OARLOCK_RPC_ERROR = 6,     /* A server refused, failed or went away. */
  OARLOCK_INTERNAL_ERROR = 7 /* A bug in Oarlock. */
};

/* Of the last failure on this thread, and valid until the next. Never NULL. */
OARLOCK_API const char* oarlock_error_message(void);

/* For a callback to fail with: sets this thread's message, and gives `status` back. */
OARLOCK_API oarlock_status oarlock_fail(oarlock_status status, const char* message);

/* ---- Tensors and values ---- */

/* Numbered as in ONNX. A bool takes a byte, and so does each element that is narrower than one. */
typedef int32_t oarlock_dtype;
enum {
  OARLOCK_NO_DTYPE = 0,
  OARLOCK_FLOAT32 = 1,
  OARLOCK_UINT8 = 2,
  OARLOCK_INT8 = 3,
  OARLOCK_UINT16 = 4,
  OARLOCK_INT16 = 5,
  OARLOCK_INT32 = 6,
  OARLOCK_INT64 = 7,
  OARLOCK_STRING = 8,
  OARLOCK_BOOL = 9,
  OARLOCK_FLOAT16 = 10,
  OARLOCK_FLOAT64 = 11,
  OARLOCK_UINT32 = 12,
  OARLOCK_UINT64 = 13,
  OARLOCK_BFLOAT16 = 16,
  OARLOCK_FLOAT8_E4M3FN = 17,
  OARLOCK_FLOAT8_E4M3FNUZ = 18,
  OARLOCK_FLOAT8_E5M2 = 19,
  OARLOCK_FLOAT8_E5M2FNUZ = 20,
  OARLOCK_UINT4 = 21,
  OARLOCK_INT4 = 22,
  OARLOCK_FLOAT4_E2M1 = 23,
  OARLOCK_FLOAT8_E8M0 = 24,
  OARLOCK_UINT2 = 25,
  OARLOCK_INT2 = 26,
  OARLOCK_FLOAT6_E2M3 = 27,
  OARLOCK_FLOAT6_E3M2 = 28
};

/* In bytes. 0 for strings, and for a number that is no type. */
OARLOCK_API size_t oarlock_dtype_size(oarlock_dtype dtype);
/* As numpy spells it. NULL for a number that is no type. */
OARLOCK_API const char* oarlock_dtype_name(oarlock_dtype dtype);

/* A view of numbers, which owns nothing. */
typedef struct oarlock_tensor {
  void* data; /* The element whose indices are all 0, at any alignment. NULL if there is none. */
  oarlock_dtype dtype;
  int32_t rank;
  const int64_t* shape;   /* May be NULL for rank 0. */
  const int64_t* strides; /* In elements, zero and negative too. NULL: row-major without gaps. */
} oarlock_tensor;

/* An immutable tensor, on any device, or a sequence of them. NULL is the empty optional. */
typedef struct oarlock_value oarlock_value;

typedef int32_t oarlock_kind;
enum { OARLOCK_NONE = 0, OARLOCK_TENSOR = 1, OARLOCK_SEQUENCE = 2 };

/* Copies no element: the memory is read whenever the value is used, and must last until then. It is
 * the host's if `device` is NULL. CUDA's, as "cuda:0", must be without gaps. */
OARLOCK_API oarlock_status oarlock_value_borrow(const oarlock_tensor* tensor, const char* device,
                                                oarlock_value** value);
/* A tensor of copies of the strings, in row-major order. `lengths` is NULL if each ends in 0. */
OARLOCK_API oarlock_status oarlock_value_from_strings(const char* const* strings,
                                                      const size_t* lengths, int32_t rank,
                                                      const int64_t* shape, oarlock_value** value);
/* A sequence that shares the memory of these tensors, which have one element type. */
OARLOCK_API oarlock_status oarlock_value_from_items(oarlock_value* const* items, size_t count,
                                                    oarlock_value** value);
/* A copy that owns its memory and has no gaps, on `device`, or on the host if that is NULL. */
OARLOCK_API oarlock_status oarlock_value_copy(const oarlock_value* value, const char* device,
                                              oarlock_value** copy);
OARLOCK_API void oarlock_value_release(oarlock_value* value);

/* OARLOCK_NONE for NULL. */
OARLOCK_API oarlock_kind oarlock_value_kind(const oarlock_value* value);

/* These three give pointers that are valid as long as the value. A view always has strides. Its
 * `data` is the device's own address on CUDA, and NULL on other devices and for strings. */
OARLOCK_API oarlock_status oarlock_value_tensor(const oarlock_value* value, oarlock_tensor* view);
OARLOCK_API oarlock_status oarlock_value_device(const oarlock_value* value, const char** device);
/* Element `index`, in row-major order, which ends in 0. `length` may be NULL. */
OARLOCK_API oarlock_status oarlock_value_string(const oarlock_value* value, size_t index,
                                                const char** text, size_t* length);

/* Copies a tensor from any device to host memory of its type and shape, without gaps. */
OARLOCK_API oarlock_status oarlock_value_read(const oarlock_value* value,
                                              const oarlock_tensor* target);

/* The number of a sequence's items, or of a tensor's elements. */
OARLOCK_API oarlock_status oarlock_value_count(const oarlock_value* value, size_t* count);
/* A new handle to an item of a sequence. */
OARLOCK_API oarlock_status oarlock_value_item(const oarlock_value* sequence, size_t index,
                                              oarlock_value** item);

/* The names of the devices present, as a vector of strings. */
OARLOCK_API oarlock_status oarlock_devices(oarlock_value** names);

/* ---- Weights ---- */

/* Tensors by name, read from their files when they are first needed. */
typedef struct oarlock_weights oarlock_weights;

OARLOCK_API oarlock_status oarlock_weights_create(oarlock_weights** weights);
OARLOCK_API void oarlock_weights_release(oarlock_weights* weights);
/* Adds all of a sharded cache or of safetensors, or nothing. `flags` is 0 or OARLOCK_NO_VERIFY. */
OARLOCK_API oarlock_status oarlock_weights_load(oarlock_weights* weights, const char* path,
                                                uint32_t flags);
/* Adds or replaces one. It keeps a copy. */
OARLOCK_API oarlock_status oarlock_weights_set(oarlock_weights* weights, const char* name,
                                               const oarlock_value* value);
OARLOCK_API oarlock_status oarlock_weights_get(const oarlock_weights* weights, const char* name,
                                               oarlock_value** value);
OARLOCK_API oarlock_status oarlock_weights_remove(oarlock_weights* weights, const char* name);
/* A vector of strings, in the order in which they were added. */
OARLOCK_API oarlock_status oarlock_weights_names(const oarlock_weights* weights,
                                                 oarlock_value** names);
/* Writes a sharded cache, atomically. `shard_bytes` is 0 for 32 MiB. */
OARLOCK_API oarlock_status oarlock_weights_save(const oarlock_weights* weights, const char* folder,
                                                uint64_t shard_bytes);

/* ---- Thread pools ---- */

/* An offer to help with a run. Run it or drop it, once, at any time: either frees it. */
typedef struct oarlock_task oarlock_task;

OARLOCK_API void oarlock_task_run(oarlock_task* task);
OARLOCK_API void oarlock_task_drop(oarlock_task* task);

typedef struct oarlock_pool_callbacks {
  size_t struct_size;
  void* user_data;
  /* How many threads should be at work at once, callers included. */
  int32_t (*concurrency)(void* user_data);
  /* The caller of a run does whatever no helper turns up for, so tasks may run late, in any order,
   * or inside this call. An asynchronous run fails if its only task is dropped. */
  void (*submit)(void* user_data, oarlock_task* task);
  /* May be NULL. Called when the handle, its sessions and their runs have gone, which can be inside
   * oarlock_task_run(). It is not called if creating the pool fails. */
  void (*release)(void* user_data);
} oarlock_pool_callbacks;

/* The application's threads. Sessions that share a pool share its concurrency. */
typedef struct oarlock_pool oarlock_pool;

OARLOCK_API oarlock_status oarlock_pool_create(const oarlock_pool_callbacks* callbacks,
                                               oarlock_pool** pool);
OARLOCK_API void oarlock_pool_release(oarlock_pool* pool);

/* ---- Options ---- */

typedef struct oarlock_place {
  const char* pattern; /* A node's name, a glob over names, or "op:Conv". */
  const char* device;
} oarlock_place;

typedef struct oarlock_input_shape {
  const char* name;
  int32_t rank;
  const int64_t* shape; /* -1 leaves a size as it is declared. */
} oarlock_input_shape;

enum {
  OARLOCK_STRICT = 1,         /* An operator that its device lacks is an error. */
  OARLOCK_NO_OPTIMIZE = 2,    /* Turns off every optional pass. */
  OARLOCK_NO_VERIFY = 4,      /* Skips the checksums of weights. */
  OARLOCK_PARTIAL_WEIGHTS = 8 /* The model keeps its own for the names that `weights` lacks. */
};

/* For compiling and for opening a session: each reads what concerns it. NULL gives the defaults. */
typedef struct oarlock_options {
  size_t struct_size;
  uint32_t flags;
  int32_t threads;            /* At most this many work on a run. 0: as many as the pool has. */
  const char* device;         /* "cpu", "cuda:0", "opencl:0" or "rpc://HOST:PORT/DEVICE". */
  const oarlock_place* place; /* The exceptions to `device`. The last match wins. */
  size_t place_count;
  const oarlock_input_shape* shapes; /* Sizes to fix when compiling. */
  size_t shape_count;
  const char* const* keep; /* Inner values to give as further outputs. */
  size_t keep_count;
  const oarlock_pool* pool;       /* NULL: one that the whole process shares. */
  const oarlock_weights* weights; /* In place of the model's own. Later changes do not reach it. */
  const char* quantize;           /* "int8" or "int4" rounds the weights when compiling. */
} oarlock_options;

/* ---- Signatures ---- */

/* An input or an output. Of a sequence, `dtype` and the shape describe the items. */
typedef struct oarlock_info {
  const char* name;
  const char* type;           /* For people: "float32[batch, 3]". */
  oarlock_kind kind;          /* OARLOCK_NONE if only a run can tell. */
  int32_t is_optional;        /* Whether it may be NULL. */
  oarlock_dtype dtype;        /* OARLOCK_NO_DTYPE if only a run can tell. */
  int32_t rank;               /* -1 if only a run can tell. */
  const int64_t* shape;       /* A size that is not fixed is negative. */
  const char* const* symbols; /* The name of each size, or "". */
} oarlock_info;

typedef struct oarlock_signature {
  size_t input_count;
  size_t required_input_count; /* The others come last, have defaults, and may be left out. */
  const oarlock_info* const* inputs;
  size_t output_count;
  const oarlock_info* const* outputs;
  size_t metadata_count;
  const char* const* metadata_keys;
  const char* const* metadata_values;
} oarlock_signature;

/* A position by its name. */
OARLOCK_API oarlock_status oarlock_find_input(const oarlock_signature* signature, const char* name,
                                              size_t* index);
OARLOCK_API oarlock_status oarlock_find_output(const oarlock_signature* signature, const char* name,
                                               size_t* index);

/* ---- Programs ---- */

/* A compiled model. Its devices need not be present. */
typedef struct oarlock_program oarlock_program;

/* Compiles an ONNX file, or loads a .oar file. The second keeps a copy of the bytes. */
OARLOCK_API oarlock_status oarlock_program_open(const char* path, const oarlock_options* options,
                                                oarlock_program** program);
OARLOCK_API oarlock_status oarlock_program_open_memory(const void* data, size_t size,
                                                       const oarlock_options* options,
                                                       oarlock_program** program);
OARLOCK_API void oarlock_program_release(oarlock_program* program);
/* Valid as long as the program. */
OARLOCK_API oarlock_status oarlock_program_signature(const oarlock_program* program,
                                                     const oarlock_signature** signature);
/* Writes a .oar file, atomically. Unless `weights_folder` is NULL, the weights go to a cache there.
 */
OARLOCK_API oarlock_status oarlock_program_save(const oarlock_program* program, const char* path,
                                                const char* weights_folder);

/* ---- Sessions ---- */

/* A model that is ready to run. An error in a run leaves it as usable as before. */
typedef struct oarlock_session oarlock_session;

OARLOCK_API oarlock_status oarlock_session_create(const oarlock_program* program,
                                                  const oarlock_options* options,
                                                  oarlock_session** session);
/* These open the program too. */
OARLOCK_API oarlock_status oarlock_session_open(const char* path, const oarlock_options* options,
                                                oarlock_session** session);
OARLOCK_API oarlock_status oarlock_session_open_memory(const void* data, size_t size,
                                                       const oarlock_options* options,
                                                       oarlock_session** session);
/* Cancels its asynchronous runs without waiting: each still calls its completion. */
OARLOCK_API void oarlock_session_release(oarlock_session* session);

/* Valid as long as the session. */
OARLOCK_API oarlock_status oarlock_session_signature(const oarlock_session* session,
                                                     const oarlock_signature** signature);
/* Strings of the shape [nodes, 3]: each node's name, its device, and the device that was asked for
 * if that lacks the operator, or else "". */
OARLOCK_API oarlock_status oarlock_session_placement(const oarlock_session* session,
                                                     oarlock_value** table);
/* For a session that was opened with `weights`. A run sees all of the old or all of the new. */
OARLOCK_API oarlock_status oarlock_session_update_weights(oarlock_session* session,
                                                          const oarlock_weights* changes);
/* Gives back the working memory that no run is using. */
OARLOCK_API oarlock_status oarlock_session_trim(oarlock_session* session);

/* ---- Runs ---- */

/* Stops the runs that were given it, and any that is given it later. */
typedef struct oarlock_cancellation oarlock_cancellation;

OARLOCK_API oarlock_status oarlock_cancellation_create(oarlock_cancellation** cancellation);
/* Does not wait, and is safe in a signal handler. NULL is ignored. */
OARLOCK_API void oarlock_cancellation_request(oarlock_cancellation* cancellation);
OARLOCK_API void oarlock_cancellation_release(oarlock_cancellation* cancellation);

/* NULL gives the defaults. */
typedef struct oarlock_run_options {
  size_t struct_size;
  double timeout_seconds; /* 0: none. */
  const oarlock_cancellation* cancellation;
  /* Globs. The outputs that match stay where they were computed, and may have gaps. */
  const char* const* resident;
  size_t resident_count;
} oarlock_run_options;

/* Inputs and outputs go by their positions in the signature. NULL leaves an input out, and
 * `output_count` is the signature's. Unless it is resident, an output is on the host, without gaps,
 * and shares memory with nothing, so you may write to it. Outputs outlast the session. */
OARLOCK_API oarlock_status oarlock_session_run(oarlock_session* session,
                                               oarlock_value* const* inputs, size_t input_count,
                                               oarlock_value** outputs, size_t output_count,
                                               const oarlock_run_options* options);

/* The same between your own buffers on the host. An output's must be of its type and shape, without
 * gaps; none is written unless all are. OARLOCK_NO_DTYPE leaves an input or an output out. */
OARLOCK_API oarlock_status oarlock_session_run_into(
    oarlock_session* session, const oarlock_tensor* inputs, size_t input_count,
    const oarlock_tensor* outputs, size_t output_count, const oarlock_run_options* options);

/* The outputs are the callee's to release. Their array and the message last only for the call.
 * After an error `output_count` is 0. */
typedef void (*oarlock_completion)(void* user_data, oarlock_status status, const char* message,
                                   oarlock_value** outputs, size_t output_count);

/* Runs on the pool. Unless this fails, `done` is called once, perhaps before it returns. Memory
 * that the inputs borrow must last until then; the handles need not. */
OARLOCK_API oarlock_status oarlock_session_run_async(oarlock_session* session,
                                                     oarlock_value* const* inputs,
                                                     size_t input_count,
                                                     const oarlock_run_options* options,
                                                     oarlock_completion done, void* user_data);

/* ---- Custom operators ---- */

typedef struct oarlock_node {
  const char* name;
  int64_t opset; /* Of its domain. */
  size_t input_count;
  size_t output_count;
  size_t attribute_count;
  const char* const* attribute_names;
  /* Tensors on the host. A number is an int64 or float32 scalar, and a list is a vector. */
  const oarlock_value* const* attributes;
} oarlock_node;

/* NULL if the node has no such attribute. */
OARLOCK_API const oarlock_value* oarlock_node_attribute(const oarlock_node* node, const char* name);
/* These leave `*value` as it is if the node has no such attribute, and fail on one of another type.
 */
OARLOCK_API oarlock_status oarlock_node_int(const oarlock_node* node, const char* name,
                                            int64_t* value);
OARLOCK_API oarlock_status oarlock_node_float(const oarlock_node* node, const char* name,
                                              float* value);
OARLOCK_API oarlock_status oarlock_node_string(const oarlock_node* node, const char* name,
                                               const char** value);

/* What `infer` tells the compiler. Every run checks it. */
typedef struct oarlock_inference oarlock_inference;

/* A size is fixed, or a negative one copied from an input's shape, or -1 if only a run can tell.
 * `rank` may be -1 too. An output that the node does not have is ignored. */
OARLOCK_API oarlock_status oarlock_inference_set_output(oarlock_inference* inference, size_t index,
                                                        oarlock_dtype dtype, int32_t rank,
                                                        const int64_t* shape);

/* One call of `compute`, for its thread to use until that returns. */
typedef struct oarlock_call oarlock_call;

/* Makes output `index` a tensor, and gives its memory to fill: row-major, without gaps. */
OARLOCK_API oarlock_status oarlock_call_allocate_output(oarlock_call* call, size_t index,
                                                        oarlock_dtype dtype, int32_t rank,
                                                        const int64_t* shape, void** data);
/* For strings, sequences, and NULL for an empty optional. Memory that is borrowed is copied. */
OARLOCK_API oarlock_status oarlock_call_set_output(oarlock_call* call, size_t index,
                                                   const oarlock_value* value);
/* Calls `body` for each index below `count` on the run's threads, and waits. It fails if the run
 * has been stopped. `body` must not use `call`. */
OARLOCK_API oarlock_status oarlock_call_parallel_for(oarlock_call* call, int64_t count,
                                                     void (*body)(void* user_data, int64_t index),
                                                     void* user_data);
/* Fails if the run has been stopped. Long work should look now and then, and return the status. */
OARLOCK_API oarlock_status oarlock_call_check_stop(oarlock_call* call);

/* An omitted input is NULL. What a callback is given lasts only for the call, except that the node
 * of `create` lasts until `destroy`. Only `compute` is required. */
typedef struct oarlock_operator {
  size_t struct_size;
  void* user_data;
  /* Called while compiling, perhaps several times. The nodes that depend on an output for which it
   * gives no rank are compiled in the first run. */
  oarlock_status (*infer)(void* user_data, const oarlock_node* node,
                          const oarlock_info* const* inputs, oarlock_inference* inference);
  /* Makes a session's state for a node, when a run first gets there. Without it, the state is
   * `user_data`. Runs that race may each make one. */
  oarlock_status (*create)(void* user_data, const oarlock_node* node, void** state);
  void (*destroy)(void* state);
  /* Sets every output, from any number of threads at once. Inputs are on the host, without gaps. */
  oarlock_status (*compute)(void* state, const oarlock_node* node, oarlock_value* const* inputs,
                            oarlock_call* call);
  /* Called once it has been replaced and its sessions have gone, but not if registering fails. */
  void (*release)(void* user_data);
} oarlock_operator;

/* For the whole process, in place of any operator of that domain and name. NULL for `definition`
 * unregisters. Sessions that are open keep what they have. */
OARLOCK_API oarlock_status oarlock_register_operator(const char* domain, const char* name,
                                                     const oarlock_operator* definition);

#ifdef __cplusplus
}
#endif

#endif /* OARLOCK_OARLOCK_H_ */
