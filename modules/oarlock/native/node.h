// Sums among the ranks of one node, through memory that they share.
//
// An allreduce of MPI's takes several rounds of messages, and comparing headers takes as many again. Here each rank
// writes its numbers and its header where the others can read them, and the ranks meet once.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>

// What a node needs from the rest of the job.
struct Surroundings {
  virtual ~Surroundings() = default;
  virtual void wait_until(const std::function<bool()>& have_come) = 0;
  // Only a node's first rank calls these, and only if there are other nodes.
  virtual bool nodes_agree(int64_t header) = 0;
  virtual void sum_between_nodes(float* sums, size_t count) = 0;
  virtual void sum_between_nodes(double* sums, size_t count) = 0;
};

// One rank's view of its node. `agree` and `sum` are collectives of the whole job.
//
// A rank can be one meeting ahead of another, but not two. So there are two copies of all that a rank posts for a
// meeting, which are used in turn.
class Node {
 public:
  // A seat for each rank, a piece for the total, and two pieces for each rank.
  static size_t shared_bytes(size_t ranks) { return ranks * kSeatBytes + (1 + 2 * ranks) * kPieceBytes; }

  // All ranks must have made their `Node` before any uses it.
  Node(std::byte* memory, size_t rank, size_t size, bool has_other_nodes)
      : rank(rank), size(size), memory_(memory), has_other_nodes_(has_other_nodes) {
    new (&seat(rank)) Seat{};
  }

  // Whether every rank has given this header, which must not be negative. All get the same answer.
  bool agree(int64_t header, Surroundings& job) {
    bool same = meet(header, job);
    if (!has_other_nodes_) return same;
    if (rank == 0) same = job.nodes_agree(same ? header : -1) && same;
    return meet(same, job) && same;
  }

  // If the ranks agree on the header, write the sum of their vectors into `total`. Every rank gets the same bits.
  template <typename Number>
  bool sum(const Number* local, Number* total, size_t count, int64_t header, Surroundings& job) {
    constexpr size_t kPiece = kPieceBytes / sizeof(Number);
    for (size_t start = 0; start == 0 || start < count; start += kPiece) {
      size_t length = std::min(kPiece, count - start);
      Number* rows = piece<Number>(1 + meetings_ % 2 * size);
      std::copy_n(local + start, length, rows + rank * kPiece);
      if (!(start == 0 ? agree(header, job) : meet(header, job))) return false;
      sum_piece(rows, total + start, length, job);
    }
    return true;
  }

  // Have the other ranks count as always there and agreeing, to time one rank's part of the work.
  void stand_in_for_all() { is_alone_ = true; }

  const size_t rank, size;

 private:
  static constexpr size_t kPieceBytes = 1 << 19;  // a longer vector is summed piece by piece, which bounds the memory
  static constexpr size_t kDirectBytes = 1 << 17;  // up to this much in all, each rank adds all, and saves a meeting
  static constexpr size_t kSeatBytes = 128;  // so that no two ranks write to one cache line

  struct Seat {
    std::atomic<int64_t> meetings{0};  // how many the rank has come to
    int64_t headers[2]{};
  };
  static_assert(std::atomic<int64_t>::is_always_lock_free, "A lock would not be shared between processes.");

  Seat& seat(size_t of_rank) { return *reinterpret_cast<Seat*>(memory_ + of_rank * kSeatBytes); }

  template <typename Number>
  Number* piece(size_t number) {
    return reinterpret_cast<Number*>(memory_ + size * kSeatBytes + number * kPieceBytes);
  }

  // Return once all the node's ranks have come, and can read what the others wrote before. Whether headers agree.
  bool meet(int64_t header, Surroundings& job) {
    size_t turn = meetings_++ % 2, present = 0;
    seat(rank).headers[turn] = header;
    seat(rank).meetings.store(meetings_, std::memory_order_release);
    if (is_alone_) return true;
    job.wait_until([&] {
      while (present < size && seat(present).meetings.load(std::memory_order_acquire) >= meetings_) ++present;
      return present == size;
    });
    for (size_t other = 0; other < size; ++other) {
      if (seat(other).headers[turn] != header) return false;
    }
    return true;
  }

  template <typename Number>
  void sum_piece(const Number* rows, Number* total, size_t length, Surroundings& job) {
    if (!has_other_nodes_ && (size == 2 || size * length * sizeof(Number) <= kDirectBytes)) {
      return add_rows(rows, total, 0, length);
    }
    Number* shared = piece<Number>(0);
    add_rows(rows, shared, length * rank / size, length * (rank + 1) / size);
    meet(0, job);
    if (has_other_nodes_) {
      if (rank == 0) job.sum_between_nodes(shared, length);
      meet(0, job);
    }
    std::copy_n(shared, length, total);
  }

  // Add up some columns of the ranks' rows, in the order of the ranks.
  template <typename Number>
  void add_rows(const Number* __restrict rows, Number* __restrict total, size_t start, size_t stop) {
    constexpr size_t kPiece = kPieceBytes / sizeof(Number);
    if (size == 1) {
      std::copy(rows + start, rows + stop, total + start);
      return;
    }
    for (size_t i = start; i < stop; ++i) total[i] = rows[i] + rows[kPiece + i];
    for (size_t other = 2; other < size; ++other) {
      for (size_t i = start; i < stop; ++i) total[i] += rows[other * kPiece + i];
    }
  }

  std::byte* const memory_;
  const bool has_other_nodes_;
  bool is_alone_ = false;
  int64_t meetings_ = 0;
};
