// Matrix products of float32, in which each entry is added up in one fixed order. So its bits depend on neither the
// other rows and columns, nor the number of threads, nor the width of the processor's vectors. XLA's do.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

// A view of a matrix. One of its two strides is 1.
struct Matrix {
  const float* data;
  size_t row_stride, column_stride;

  const float* at(size_t row, size_t column) const { return data + row * row_stride + column * column_stride; }
  Matrix from(size_t row, size_t column) const { return {at(row, column), row_stride, column_stride}; }
};

// result [rows, columns] = left [rows, depth] times right [depth, columns].
struct Product {
  Matrix left, right;
  float* result;
  size_t rows, depth, columns;
};

using Multiply = void (*)(const Product&);

#if defined(__x86_64__)

#include <immintrin.h>

namespace products {

constexpr size_t kDepth = 256;  // terms that are added in a row; a panel this deep stays in the first cache
constexpr size_t kRows = 264;  // of the left matrix, which then stay in the second cache

struct Avx2 {
  using Vector = float __attribute__((vector_size(32)));
  __attribute__((target("avx2,fma"))) static void add_product(Vector& sum, float x, const Vector& y) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(x), y, sum);
  }
};

struct Avx512 {
  using Vector = float __attribute__((vector_size(64)));
  __attribute__((target("avx512f"))) static void add_product(Vector& sum, float x, const Vector& y) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(x), y, sum);
  }
};

// Some columns of the right matrix, side by side in `kVectors` vectors.
template <typename Processor, size_t kVectors>
class Panel {
  using Vector = typename Processor::Vector;

 public:
  static constexpr size_t kWidth = kVectors * sizeof(Vector) / sizeof(float);

  Panel(Matrix right, size_t depth, size_t width) : depth_(depth), width_(width) {
    if (width < kWidth) std::memset(numbers_, 0, depth * sizeof numbers_[0]);
    if (right.column_stride == 1 && width == kWidth) {
      for (size_t k = 0; k < depth; ++k) std::memcpy(numbers_[k], right.at(k, 0), sizeof numbers_[k]);
      return;
    }
    size_t whole_depth = depth / 4 * 4, whole_width = right.row_stride == 1 ? width / 4 * 4 : 0;
    for (size_t j = 0; j < whole_width; j += 4) {
      for (size_t k = 0; k < whole_depth; k += 4) transpose_square(right, k, j);
    }
    for (size_t j = 0; j < width; ++j) {
      for (size_t k = j < whole_width ? whole_depth : 0; k < depth; ++k) numbers_[k][j] = *right.at(k, j);
    }
  }

  // Multiply `rows` of the left matrix with the panel, as many at a time as the registers hold.
  template <size_t kAtOnce = 6>
  void multiply(Matrix left, size_t rows, float* result, size_t stride, bool adds) const {
    size_t row = 0;
    for (; row + kAtOnce <= rows; row += kAtOnce) tile<kAtOnce>(left.from(row, 0), result + row * stride, stride, adds);
    if constexpr (kAtOnce > 1) {
      multiply<kAtOnce * 2 / 3>(left.from(row, 0), rows - row, result + row * stride, stride, adds);
    }
  }

 private:
  void transpose_square(Matrix right, size_t k, size_t j) {
    __m128 square[4];
    for (size_t i = 0; i < 4; ++i) square[i] = _mm_loadu_ps(right.at(k, j + i));
    _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
    for (size_t i = 0; i < 4; ++i) _mm_store_ps(&numbers_[k + i][j], square[i]);
  }

  template <size_t kAtOnce>
  void tile(Matrix left, float* result, size_t stride, bool adds) const {
    Vector sums[kAtOnce][kVectors] = {};
    for (size_t i = 0; i < kAtOnce; ++i) __builtin_prefetch(result + i * stride + kWidth, 1);  // for the next panel
    for (size_t k = 0; k < depth_; ++k) {
      const Vector* right = reinterpret_cast<const Vector*>(numbers_[k]);
#pragma GCC unroll 6
      for (size_t i = 0; i < kAtOnce; ++i) {
        for (size_t v = 0; v < kVectors; ++v) Processor::add_product(sums[i][v], *left.at(i, k), right[v]);
      }
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < kAtOnce; ++i) {
      for (size_t v = 0; v < kVectors; ++v) store(sums[i][v], result + i * stride, v * kWidth / kVectors, adds);
    }
  }

  void store(const Vector& in_register, float* row, size_t column, bool adds) const {
    Vector sums = in_register;
    if (width_ < kWidth) {
      for (size_t j = column; j < std::min(width_, column + kWidth / kVectors); ++j) {
        row[j] = adds ? row[j] + sums[j - column] : sums[j - column];
      }
      return;
    }
    if (adds) {
      Vector before;
      std::memcpy(&before, row + column, sizeof before);
      sums += before;
    }
    std::memcpy(row + column, &sums, sizeof sums);
  }

  size_t depth_, width_;
  alignas(64) float numbers_[kDepth][kWidth];
};

template <typename Processor>
void multiply(const Product& whole) {
  using Wide = Panel<Processor, 2>;
  using Narrow = Panel<Processor, 1>;
  for (size_t row = 0; row < whole.rows; row += kRows) {
    for (size_t k = 0; k < whole.depth; k += kDepth) {
      size_t rows = std::min(kRows, whole.rows - row), depth = std::min(kDepth, whole.depth - k);
      for (size_t column = 0; column < whole.columns; column += Wide::kWidth) {
        size_t width = std::min(Wide::kWidth, whole.columns - column);
        Matrix left = whole.left.from(row, k), right = whole.right.from(k, column);
        float* result = whole.result + row * whole.columns + column;
        if (width > Narrow::kWidth) {
          Wide(right, depth, width).multiply(left, rows, result, whole.columns, k > 0);
        } else {
          Narrow(right, depth, width).multiply(left, rows, result, whole.columns, k > 0);
        }
      }
    }
  }
}

__attribute__((target("avx2,fma"), flatten)) inline void with_avx2(const Product& each) { multiply<Avx2>(each); }
__attribute__((target("avx512f"), flatten)) inline void with_avx512(const Product& each) { multiply<Avx512>(each); }

}  // namespace products

// The kernel for this processor, or null if there is none.
inline Multiply best_multiply() {
  if (__builtin_cpu_supports("avx512f")) return products::with_avx512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? products::with_avx2 : nullptr;
}

#else

inline Multiply best_multiply() { return nullptr; }

#endif

// Of a batch of products that lie one after another from the `first` on, make the result's rows `start` to `stop`.
inline void multiply_rows(const Product& first, size_t start, size_t stop) {
  static const Multiply multiply = best_multiply();
  while (start < stop) {
    size_t number = start / first.rows, row = start % first.rows;
    Product part = first;
    part.left.data = first.left.at(row, 0) + number * first.rows * first.depth;
    part.right.data += number * first.depth * first.columns;
    part.result += start * first.columns;
    part.rows = std::min(first.rows - row, stop - start);
    multiply(part);
    start += part.rows;
  }
}
