/* custom_operator MODEL
 * Supplies the operator com.example.Scale, which multiplies by its attribute `factor`, and runs a
 * model from float32[4] to float32[4] between two arrays of its own. */
#include <oarlock/oarlock.h>
#include <stdio.h>

static oarlock_status infer(void* user_data, const oarlock_node* node,
                            const oarlock_info* const* inputs, oarlock_inference* inference) {
  (void)user_data;
  const oarlock_info* x = node->input_count == 1 ? inputs[0] : NULL;
  if (!x || x->dtype != OARLOCK_FLOAT32)
    return oarlock_fail(OARLOCK_MODEL_ERROR, "it takes one float32 tensor");
  return oarlock_inference_set_output(inference, 0, x->dtype, x->rank, x->shape);
}

static oarlock_status compute(void* state, const oarlock_node* node, oarlock_value* const* inputs,
                              oarlock_call* call) {
  (void)state;
  float factor = 1;
  oarlock_tensor x;
  size_t count;
  void* y;
  oarlock_status status;
  if ((status = oarlock_node_float(node, "factor", &factor)) ||
      (status = oarlock_value_tensor(inputs[0], &x)) ||
      (status = oarlock_value_count(inputs[0], &count)) ||
      (status = oarlock_call_allocate_output(call, 0, x.dtype, x.rank, x.shape, &y)))
    return status;
  for (size_t i = 0; i < count; ++i) ((float*)y)[i] = ((const float*)x.data)[i] * factor;
  return OARLOCK_OK;
}

int main(int argc, char** argv) {
  const oarlock_operator scale = {.struct_size = sizeof scale, .infer = infer, .compute = compute};
  float x[4] = {-1, 2, -3, 4};
  float y[4];
  const int64_t shape[] = {4};
  const oarlock_tensor input = {.data = x, .dtype = OARLOCK_FLOAT32, .rank = 1, .shape = shape};
  const oarlock_tensor output = {.data = y, .dtype = OARLOCK_FLOAT32, .rank = 1, .shape = shape};

  oarlock_session* session = NULL;
  const int has_failed = oarlock_register_operator("com.example", "Scale", &scale) ||
                         oarlock_session_open(argc == 2 ? argv[1] : NULL, NULL, &session) ||
                         oarlock_session_run_into(session, &input, 1, &output, 1, NULL);
  if (has_failed) {
    fprintf(stderr, "custom_operator: %s\n", oarlock_error_message());
  } else {
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  }
  oarlock_session_release(session);
  return has_failed;
}
