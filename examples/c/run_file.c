// Runs a model on files of raw elements, and writes those of its outputs to standard output.
//   run_file MODEL FILE SHAPE [FILE SHAPE ...]    with a file, and a shape such as 1x3x224x224, for each
//   input
#include <stdio.h>
#include <stdlib.h>
#include <treadle/treadle.h>

enum { kMostInputs = 16, kMostAxes = 16 };

static void need(bool holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "run_file: %s\n", otherwise);
  exit(1);
}

static void check(treadle_status status) { need(status == TREADLE_OK, treadle_last_error()); }

static void* read_file(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  need(file != nullptr && fseek(file, 0, SEEK_END) == 0, "cannot open an input");
  *bytes = ftell(file);
  void* data = malloc(*bytes);
  need(fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, *bytes, file) == *bytes, "cannot read an input");
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  need(argc > 1, "give a model");
  treadle_model* model;
  check(treadle_model_load(argv[1], nullptr, &model));

  size_t count;
  const treadle_tensor* declared = treadle_model_inputs(model, &count);
  need(count <= kMostInputs && (size_t)argc == 2 + 2 * count, "give a file and a shape for each input");
  treadle_tensor inputs[kMostInputs];
  int64_t shapes[kMostInputs][kMostAxes];
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = (treadle_tensor){declared[i].name, declared[i].dtype, .shape = shapes[i]};
    inputs[i].data = read_file(argv[2 + 2 * i], &inputs[i].bytes);
    for (char* rest = argv[3 + 2 * i]; *rest != '\0' && inputs[i].rank < kMostAxes; rest += *rest == 'x')
      shapes[i][inputs[i].rank++] = strtoll(rest, &rest, 10);
  }

  treadle_result* result;
  check(treadle_model_run(model, inputs, count, &result));
  for (size_t i = 0; i < count; ++i) free((void*)inputs[i].data);
  const treadle_tensor* outputs = treadle_result_outputs(result, &count);
  for (size_t i = 0; i < count; ++i) fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
  treadle_result_free(result);
  treadle_model_free(model);
}
