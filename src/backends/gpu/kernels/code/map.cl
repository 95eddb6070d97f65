// A thread for each element of y. PROGRAM reads input i at at[i].
typedef struct {
  i64 count;
  NEST(INPUTS) nest;
  i64 constants[CONSTANTS];
} Arguments;
#define CONSTANTS_AT arg.constants

KERNEL {
  BIND_BUFFERS
  const i64 item = ITEM;
  if (item >= arg.count) return;
  LOCATE(at, INPUTS, arg.nest, item)
  int divides_by_zero = 0;
  PROGRAM
  y[item] = result;
  if (divides_by_zero) report(fault, launch.tag, 0, 0, 0);
}
