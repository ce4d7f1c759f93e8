// Runs a library's kernels for a Python that cannot load it. remote.py is the other end.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

namespace {

using Bytes = std::vector<char>;

int64_t receive_integer() {
  int64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
  return value;
}

Bytes receive() {
  Bytes bytes(receive_integer());
  if (fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) exit(1);
  return bytes;
}

void send(const char* data, int64_t size) {
  fwrite(&size, sizeof size, 1, stdout);
  fwrite(data, 1, size, stdout);
}

}  // namespace

int main(int, char** argv) {
  void* const library = dlopen(argv[1], RTLD_NOW);
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
  using Kernel = const char* (*)(const void*, int);
  for (;;) {
    const auto kernel = reinterpret_cast<Kernel>(dlsym(library, receive().data()));
    Bytes arguments = receive();
    std::vector<Bytes> tensors(receive_integer());
    for (Bytes& tensor : tensors) {
      char* const field = arguments.data() + receive_integer();
      tensor = receive();
      const char* const address = tensor.data();
      memcpy(field, &address, sizeof address);
    }
    const char* const problem = kernel(arguments.data(), int(arguments.size()));
    send(problem ? problem : "", problem ? strlen(problem) : 0);
    for (const Bytes& tensor : tensors) send(tensor.data(), tensor.size());
    fflush(stdout);
  }
}
