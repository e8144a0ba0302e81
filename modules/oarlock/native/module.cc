// What Python and XLA see of the helper.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>

#include "arithmetic.h"
#include "collectives.h"
#include "gil.h"
#include "products.h"
#include "stepper.h"
#include "sums.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using Floats = ffi::Buffer<ffi::F32>;
using Matrices = ffi::BufferR3<ffi::F32>;
using Handle = ffi::BufferR0<ffi::U32>;

constexpr size_t kWorthAThread = 1 << 22;  // multiplications, which take about 100 microseconds

template <typename Call>
ffi::Error reporting_errors(Call call) {
  try {
    call();
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

// Both handlers give their handle out again. The next call takes it from there, so XLA must keep the calls in order.
ffi::Error sum(Floats local, Handle handle, ffi::Result<Floats> total, ffi::Result<Handle> passed_on) {
  return reporting_errors([&] {
    Collectives& collectives = Collectives::with_handle(*passed_on->typed_data() = *handle.typed_data());
    collectives.sum_compiled(local.typed_data(), total->typed_data(), local.element_count());
  });
}

ffi::Error step(ffi::AnyBuffer actions, Handle handle, ffi::Result<Floats> record, ffi::Result<Handle> passed_on) {
  return reporting_errors([&] {
    Gil gil;
    Stepper& stepper = Stepper::with_handle(*passed_on->typed_data() = *handle.typed_data());
    py::object kept_alive = py::cast(&stepper);  // an interrupted job may let go of it while this thread steps
    stepper.step(actions.untyped_data(), actions.size_bytes(), record->typed_data(), record->element_count());
  });
}

// result [batch, rows, columns] = left times right, each of which is stored as it is or transposed.
ffi::Future multiply(ffi::ThreadPool pool, Matrices left, Matrices right, ffi::Result<Matrices> result,
                     bool left_is_transposed, bool right_is_transposed) {
  auto view = [](Matrices stored, bool is_transposed) {
    size_t width = stored.dimensions()[2];
    return is_transposed ? Matrix{stored.typed_data(), 1, width} : Matrix{stored.typed_data(), width, 1};
  };
  auto shape = result->dimensions();
  size_t batch = shape[0], rows = shape[1], columns = shape[2], depth = left.dimensions()[left_is_transposed ? 1 : 2];
  Product first{view(left, left_is_transposed), view(right, right_is_transposed), result->typed_data(),
                rows, depth, columns};

  size_t parts = batch * rows * depth * columns / kWorthAThread;
  parts = parts < 2 ? 1 : std::min<size_t>(parts, std::max<int64_t>(pool.num_threads(), 1));
  ffi::CountDownPromise promise(parts);
  ffi::Future done(promise);
  for (size_t part = parts; part-- > 0;) {
    auto work = [=]() mutable {
      multiply_rows(first, batch * rows * part / parts, batch * rows * (part + 1) / parts);
      promise.CountDown();
    };
    part ? pool.Schedule(std::move(work)) : work();
  }
  return done;
}

ffi::Error sum_axis(Matrices terms, ffi::Result<Floats> totals) {
  auto shape = terms.dimensions();
  sum_middle_axis(terms.typed_data(), totals->typed_data(), shape[0], shape[1], shape[2]);
  return ffi::Error::Success();
}

template <float (*function)(float)>
ffi::Error of_each(Floats numbers, ffi::Result<Floats> results) {
  std::transform(numbers.typed_data(), numbers.typed_data() + numbers.element_count(), results->typed_data(), function);
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(kExp, of_each<expf>, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(kLog, of_each<logf>, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(kMultiply, multiply,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Matrices>().Arg<Matrices>().Ret<Matrices>()
                                  .Attr<bool>("left_is_transposed").Attr<bool>("right_is_transposed"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(kSumAxis, sum_axis, ffi::Ffi::Bind().Arg<Matrices>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(kSum, sum, ffi::Ffi::Bind().Arg<Floats>().Arg<Handle>().Ret<Floats>().Ret<Handle>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(kStep, step,
                              ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Arg<Handle>().Ret<Floats>().Ret<Handle>());

template <typename Number>
bool sum_arrays(Collectives& self, Contiguous<Number> local, Contiguous<Number> total, int64_t header) {
  if (!self.node || local.size() != total.size()) throw py::value_error("A sum needs a node, and arrays of one size.");
  return self.sum(local.data(), total.mutable_data(), local.size(), header);
}

Node* node_in(py::buffer memory, size_t rank, size_t size, bool has_other_nodes) {
  py::buffer_info info = memory.request(/*writable=*/true);
  if (rank >= size || size_t(info.size * info.itemsize) < Node::shared_bytes(size)) {
    throw py::value_error("The memory has no room for this rank.");
  }
  return new Node(static_cast<std::byte*>(info.ptr), rank, size, has_other_nodes);
}

// Holding the Python object keeps the node's memory alive.
void use_node(Collectives& self, py::object node) {
  self.node = node.cast<Node*>();
  self.node_owner = node;
}

Collectives* collectives_with(py::object keep_waiting, py::object stay_in_touch, py::object nodes_agree,
                              py::object sum_between_nodes, py::object disagree, py::object sum_otherwise) {
  return new Collectives({keep_waiting, stay_in_touch, nodes_agree, sum_between_nodes, disagree, sum_otherwise});
}

PYBIND11_MODULE(MODULE_NAME, module) {
  using namespace py::literals;

  auto capsule = [](XLA_FFI_Handler* handler) { return py::capsule(reinterpret_cast<void*>(handler)); };
  module.attr("handlers") = py::dict("sum"_a = capsule(kSum), "step"_a = capsule(kStep), "exp"_a = capsule(kExp),
                                     "log"_a = capsule(kLog), "multiply"_a = capsule(kMultiply),
                                     "sum_axis"_a = capsule(kSumAxis));
  module.attr("can_multiply") = best_multiply() != nullptr;

  py::class_<Node>(module, "Node")
      .def(py::init(&node_in), py::keep_alive<1, 2>())
      .def_static("shared_bytes", &Node::shared_bytes)
      .def("stand_in_for_all", &Node::stand_in_for_all);

  py::class_<Collectives>(module, "Collectives")
      .def(py::init(&collectives_with), "keep_waiting"_a = py::none(), "stay_in_touch"_a = py::none(),
           "nodes_agree"_a = py::none(), "sum_between_nodes"_a = py::none(), "disagree"_a = py::none(),
           "sum_otherwise"_a = py::none())
      .def("agree", &Collectives::agree)
      .def("sum", &sum_arrays<float>, "local"_a.noconvert(), "total"_a.noconvert(), "header"_a)
      .def("sum", &sum_arrays<double>, "local"_a.noconvert(), "total"_a.noconvert(), "header"_a)
      .def_property_readonly("handle", [](const Collectives& self) { return self.handle(); })
      .def_property("node", nullptr, &use_node)
      .def_readonly("count", &Collectives::count)
      .def_readonly("seconds", &Collectives::seconds)
      .def_readonly("compiled_sums", &Collectives::compiled_sums);

  py::class_<Stepper>(module, "Stepper")
      .def(py::init<py::object, py::array, const std::vector<py::array>&>())
      .def("finish", &Stepper::finish)
      .def_property_readonly("handle", [](const Stepper& self) { return self.handle(); });

  using Numbers = std::vector<double>;
  py::class_<ActionScale>(module, "ActionScale")
      .def(py::init<Numbers, Numbers, Numbers, Numbers>())
      .def("apply", &ActionScale::apply, "actions"_a.noconvert());

  using Doubles = Contiguous<double>;
  py::class_<Runner>(module, "Runner")
      .def(py::init<py::object, Doubles, Doubles, Doubles, Contiguous<float>, float, double>(), "simulate"_a,
           "controls"_a.noconvert(), "positions"_a.noconvert(), "velocities"_a.noconvert(), "obs"_a.noconvert(),
           "control_weight"_a, "speed_limit"_a)
      .def("move", &Runner::move);
}
