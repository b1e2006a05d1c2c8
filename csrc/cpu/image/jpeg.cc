#include "cpu/image/jpeg.h"

#include <dlfcn.h>

#include <csetjmp>
#include <vector>

#include "cpu/image/loops.h"

namespace mxgluon::cpu {
namespace {

// The first fields of `jpeg_error_mgr` and `jpeg_decompress_struct`, which versions 6b, 7 and 8 of the
// interface share, and room for the others.
struct Errors {
  void (*error_exit)(void*);
  void (*emit_message)(void*, int);
  void* other_methods[3];
  int code, parameters[8];
  std::byte rest[256];
  std::jmp_buf escape;  // our own
};

struct State {
  Errors* errors;
  void* managers[3];
  int is_decompressor, global_state;
  void* source;
  unsigned width, height;
  int components, stored_space, wanted_space;
  std::byte rest[1024];
};

enum ColourSpace { kGrey = 1, kYCbCr = 3, kRgbx = 7 };

void escape(void* state) { std::longjmp(static_cast<State*>(state)->errors->escape, 1); }

// The level of a warning is negative.
void escape_if_damaged(void* state, int level) {
  if (level < 0) escape(state);
}

}  // namespace

class Libjpeg::Session {
 public:
  explicit Session(const Libjpeg& library) : library_(library) {
    library.std_error_(state.errors = &errors);
    errors.error_exit = escape;
    errors.emit_message = escape_if_damaged;
  }
  ~Session() { library_.destroy_(&state); }

  // A failure leaves `calls` by a jump, so it must own nothing.
  template <class Calls>
  [[gnu::noinline]] bool succeeds(const Calls& calls) {
    if (setjmp(errors.escape)) return false;
    calls();
    return true;
  }

  bool create() {
    return succeeds([&] { library_.create_(&state, library_.version_, library_.state_bytes_); });
  }

  std::optional<Box> open(File file) {
    const auto read_header = [&] {
      library_.mem_src_(&state, file.data(), file.size());
      library_.read_header_(&state, true);
    };
    if (!create() || !succeeds(read_header)) return std::nullopt;
    if (state.stored_space != kGrey && state.stored_space != kYCbCr) return std::nullopt;
    return Box{0, 0, state.width, state.height};
  }

  Errors errors = {};
  State state = {};

 private:
  const Libjpeg& library_;
};

std::optional<Libjpeg> Libjpeg::used_by(const char* user) {
  void* const handle = dlopen(user, RTLD_NOW | RTLD_NOLOAD);
  Libjpeg library;
  const auto find = [handle]<class Function>(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(dlsym(handle, name))) != nullptr;
  };
  if (!handle || !find(library.std_error_, "jpeg_std_error") ||
      !find(library.create_, "jpeg_CreateDecompress") || !find(library.destroy_, "jpeg_destroy_decompress") ||
      !find(library.mem_src_, "jpeg_mem_src") || !find(library.read_header_, "jpeg_read_header") ||
      !find(library.start_, "jpeg_start_decompress") || !find(library.crop_, "jpeg_crop_scanline") ||
      !find(library.skip_, "jpeg_skip_scanlines") || !find(library.read_, "jpeg_read_scanlines")) {
    return std::nullopt;
  }
  // It refuses a wrong version and then a wrong size, and each time says what it expected.
  const auto expected = [&library] {
    Session session(library);
    session.create();
    return session.errors.parameters[0];
  };
  library.version_ = expected();
  library.state_bytes_ = expected();
  if (library.state_bytes_ > sizeof(State) || !Session(library).create()) return std::nullopt;
  return library;
}

std::optional<Box> Libjpeg::measure(File file) const { return Session(*this).open(file); }

std::optional<Pixels> Libjpeg::decode(File file, const Box& whole, const Box& wanted, bool colour) const {
  Session session(*this);
  State* const state = &session.state;
  if (session.open(file) != whole) return std::nullopt;
  state->wanted_space = colour ? kRgbx : kGrey;

  // Chroma is interpolated as if the image ended with the columns that are asked for.
  constexpr int kMargin = 4;
  const Box widened =
      Box{wanted.x - kMargin, wanted.y, wanted.width + 2 * kMargin, wanted.height}.within(whole);
  unsigned left = widened.x, width = widened.width;
  const auto start = [&] {
    start_(state);
    crop_(state, &left, &width);  // This moves `left` to the start of its block.
    skip_(state, wanted.y);
  };
  if (!session.succeeds(start)) return std::nullopt;

  Pixels pixels({left, wanted.y, width, wanted.height});
  std::vector<uint8_t> grey(colour ? 0 : width);
  int64_t y = wanted.y;
  const auto read = [&] {
    for (; y < wanted.bottom(); ++y) {
      uint8_t* row = colour ? reinterpret_cast<uint8_t*>(pixels.at(left, y)) : grey.data();
      if (read_(state, &row, 1) != 1) return;
      if (!colour) image_loops().widen(row, 1, width, pixels.at(left, y));
    }
  };
  if (!session.succeeds(read) || y < wanted.bottom()) return std::nullopt;
  return pixels;
}

}  // namespace mxgluon::cpu
