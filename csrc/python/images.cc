#include "python/images.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cpu/image/edits.h"
#include "cpu/image/jpeg.h"
#include "cpu/image/loops.h"
#include "python/interpreter.h"

namespace mxgluon::python {
namespace {

using cpu::Box;
using cpu::Edits;
using cpu::Libjpeg;
using cpu::Pixels;

using Source = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Target = nb::ndarray<nb::ndim<3>, nb::c_contig, nb::device::cpu>;
// For each channel, what is subtracted and then the divisor. With none, the channels stay last.
using Planes = std::vector<std::pair<float, float>>;

Libjpeg::File file_of(const nb::bytes& data) {
  return {static_cast<const uint8_t*>(data.data()), data.size()};
}

cpu::Interpolation interpolation(int number) {
  if (number < 0 || number > 4) throw nb::value_error("expected an interpolation from 0 to 4");
  return static_cast<cpu::Interpolation>(number);
}

template <class Array>
bool has_shape(const Array& array, int64_t first, int64_t second, int64_t third) {
  return std::ranges::equal(std::span(array.shape_ptr(), 3), std::array{first, second, third});
}

void check_target(const Edits& edits, const Target& out, const Planes& planes) {
  const int64_t width = edits.result().width, height = edits.result().height, channels = edits.channels();
  const bool in_floats = out.dtype() == nb::dtype<float>(), in_bytes = out.dtype() == nb::dtype<uint8_t>();
  if (planes.empty() ? !in_bytes || !has_shape(out, height, width, channels)
                     : !(in_floats || in_bytes) || std::ssize(planes) != channels ||
                           !has_shape(out, channels, height, width)) {
    throw nb::value_error("the image and its target differ in shape or dtype");
  }
}

// Edits what `read` gives of the image, if anything, and writes it to `out`. This needs no GIL.
template <class Read>
bool render(const Edits& edits, const Target& out, const Planes& planes, const Read& read) {
  const std::vector<Box> needs = edits.needs();
  std::optional<Pixels> source = read(needs.front());
  if (!source) return false;
  const Pixels pixels = edits.apply(std::move(*source), needs);
  const cpu::ImageLoops& loops = cpu::image_loops();
  const int64_t width = edits.result().width, height = edits.result().height;
  const int channels = edits.channels();
  const bool in_bytes = out.dtype() == nb::dtype<uint8_t>();
  uint8_t* const bytes = static_cast<uint8_t*>(out.data());
  for (int64_t y = 0; y < height && planes.empty(); ++y)
    loops.narrow(pixels.at(0, y), channels, width, bytes + y * width * channels);
  for (int channel = 0; channel < std::ssize(planes); ++channel) {
    const auto [shift, divisor] = planes[channel];
    for (int64_t y = 0, at = channel * height * width; y < height; ++y, at += width) {
      if (in_bytes) {
        loops.byte_plane(pixels.at(0, y), channel, width, bytes + at);
      } else {
        loops.float_plane(pixels.at(0, y), channel, width, shift, divisor,
                          static_cast<float*>(out.data()) + at);
      }
    }
  }
  return true;
}

void render_pixels(const Edits& edits, const Source& source, const Target& out, const Planes& planes) {
  const int64_t width = edits.source().width;
  const int channels = edits.channels();
  if (!has_shape(source, edits.source().height, width, channels))
    throw nb::value_error("the edits are for an image of another shape");
  check_target(edits, out, planes);
  const auto read = [&](const Box& box) {
    Pixels pixels(box);
    for (int64_t y = box.y; y < box.bottom(); ++y)
      cpu::image_loops().widen(source.data() + (y * width + box.x) * channels, channels, box.width,
                               pixels.at(box.x, y));
    return pixels;
  };
  host().unlocked([&] { render(edits, out, planes, read); });
}

// Takes tuples (edits, file, out, planes), and gives the positions of those that libjpeg has refused. The GIL
// is released once for all, since passing it between threads takes as long as decoding a small image.
std::vector<size_t> render_jpegs(const Libjpeg& library, const nb::list& given) {
  struct Job {
    const Edits& edits;
    Libjpeg::File file;
    Target out;
    Planes planes;
  };
  std::vector<Job> jobs;
  for (const nb::handle parts : given) {
    const Job& job =
        jobs.emplace_back(Job{nb::cast<const Edits&>(parts[0]), file_of(nb::cast<nb::bytes>(parts[1])),
                              nb::cast<Target>(parts[2], false), nb::cast<Planes>(parts[3])});
    check_target(job.edits, job.out, job.planes);
  }
  std::vector<size_t> refused;
  host().unlocked([&] {
    for (size_t i = 0; i < jobs.size(); ++i) {
      const Job& job = jobs[i];
      const auto read = [&](const Box& box) {
        return library.decode(job.file, job.edits.source(), box, job.edits.channels() > 1);
      };
      if (!render(job.edits, job.out, job.planes, read)) refused.push_back(i);
    }
  });
  return refused;
}

}  // namespace

void bind_images(nb::module_& module) {
  using Size = std::optional<std::pair<int64_t, int64_t>>;
  nb::class_<Libjpeg>(module, "Libjpeg")
      .def_static("used_by", &Libjpeg::used_by)
      .def("render", &render_jpegs)
      .def("measure", [](const Libjpeg& self, const nb::bytes& data) {
        const std::optional<Box> box = self.measure(file_of(data));
        return box ? Size({box->width, box->height}) : std::nullopt;
      });
  nb::class_<Edits>(module, "ImageEdits")
      .def(nb::init<int64_t, int64_t, int>())
      .def_prop_ro("shape",
                   [](const Edits& self) {
                     return std::tuple(self.result().height, self.result().width, self.channels());
                   })
      .def("window", [](Edits& self, int32_t x, int32_t y, int64_t width, int64_t height,
                        uint8_t fill) { self.window({x, y, width, height}, fill); })
      .def("resize", [](Edits& self, int64_t width, int64_t height,
                        int method) { self.resize(width, height, interpolation(method)); })
      .def("warp",
           [](Edits& self, int64_t width, int64_t height, const std::array<double, 6>& inverse, int method,
              uint8_t fill) { self.warp(width, height, inverse, interpolation(method), fill); })
      .def("flip", &Edits::flip)
      .def("mix", &Edits::mix)
      .def("shift_hls", &Edits::shift_hls)
      .def("_render_pixels", &render_pixels, nb::arg(), nb::arg().noconvert(), nb::arg());
}

}  // namespace mxgluon::python
