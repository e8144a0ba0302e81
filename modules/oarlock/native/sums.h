// Sums of float32 along one axis, in an order that depends on that axis's length alone.

#pragma once

#include <cstddef>

// Term k goes to partial sum k mod 8, so that the sums can use vectors whichever way the terms lie.
constexpr size_t kPartialSums = 8;
constexpr size_t kLongestRun = 1024;  // more terms are summed in halves, so that small ones are not lost

template <size_t kAtOnce>
void sum_columns(const float* terms, float* totals, size_t length, size_t stride) {
  if (length > kLongestRun) {
    float later[kAtOnce];
    sum_columns<kAtOnce>(terms, totals, length / 2, stride);
    sum_columns<kAtOnce>(terms + length / 2 * stride, later, length - length / 2, stride);
    for (size_t j = 0; j < kAtOnce; ++j) totals[j] += later[j];
    return;
  }
  float partial[kPartialSums][kAtOnce] = {};
  size_t k = 0;
  for (; k + kPartialSums <= length; k += kPartialSums) {
    for (size_t i = 0; i < kPartialSums; ++i) {
      for (size_t j = 0; j < kAtOnce; ++j) partial[i][j] += terms[(k + i) * stride + j];
    }
  }
  for (size_t j = 0; j < kAtOnce; ++j) {
    float total = ((partial[0][j] + partial[4][j]) + (partial[2][j] + partial[6][j])) +
                  ((partial[1][j] + partial[5][j]) + (partial[3][j] + partial[7][j]));
    for (size_t rest = k; rest < length; ++rest) total += terms[rest * stride + j];
    totals[j] = total;
  }
}

// From terms [outer, length, inner] to totals [outer, inner].
inline void sum_middle_axis(const float* terms, float* totals, size_t outer, size_t length, size_t inner) {
  for (size_t row = 0; row < outer; ++row, terms += length * inner, totals += inner) {
    if (inner == 1) {
      sum_columns<1>(terms, totals, length, 1);
      continue;
    }
    size_t j = 0;
    for (; j + 16 <= inner; j += 16) sum_columns<16>(terms + j, totals + j, length, inner);
    for (; j < inner; ++j) sum_columns<1>(terms + j, totals + j, length, inner);
  }
}
