/* run MODEL NUMBER...
 * Feeds the numbers as one row to a model that takes a float32 matrix, and prints its first output.
 *
 *   cc run.c $(pkg-config --cflags --libs oarlock) -o run */
#include <oarlock/oarlock.h>
#include <stdio.h>
#include <stdlib.h>

static void check(oarlock_status status) {
  if (status == OARLOCK_OK) return;
  fprintf(stderr, "run: %s\n", oarlock_error_message());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) check(oarlock_fail(OARLOCK_INPUT_ERROR, "usage: run MODEL NUMBER..."));
  const oarlock_options options = {.struct_size = sizeof options, .threads = 2};
  oarlock_session* session;
  check(oarlock_session_open(argv[1], &options, &session));
  const oarlock_signature* signature;
  check(oarlock_session_signature(session, &signature));
  if (signature->output_count == 0) check(oarlock_fail(OARLOCK_MODEL_ERROR, "it has no output"));

  float row[argc - 2];
  for (int i = 2; i < argc; ++i) row[i - 2] = strtof(argv[i], NULL);
  const int64_t shape[] = {1, argc - 2};
  const oarlock_tensor view = {.data = row, .dtype = OARLOCK_FLOAT32, .rank = 2, .shape = shape};
  oarlock_value* input;
  check(oarlock_value_borrow(&view, NULL, &input));

  const oarlock_run_options limits = {.struct_size = sizeof limits, .timeout_seconds = 60};
  oarlock_value* outputs[signature->output_count];
  check(oarlock_session_run(session, &input, 1, outputs, signature->output_count, &limits));

  oarlock_tensor result;
  size_t count;
  check(oarlock_value_tensor(outputs[0], &result));
  check(oarlock_value_count(outputs[0], &count));
  printf("%s, %s:", signature->outputs[0]->name, signature->outputs[0]->type);
  for (size_t i = 0; result.dtype == OARLOCK_FLOAT32 && i < count; ++i)
    printf(" %g", ((const float*)result.data)[i]);
  printf("\n");

  for (size_t i = 0; i < signature->output_count; ++i) oarlock_value_release(outputs[i]);
  oarlock_value_release(input);
  oarlock_session_release(session);
  return 0;
}
