// Types and device functions for every generated kernel.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;

template <class To, class From> __device__ inline To bit_cast(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// A 32-bit byte offset from a common base takes one register, where an address takes two.
template <class T> __device__ inline T* advance_pointer(T* base, uint32 index) {
  return (T*)((char*)base + index * uint32(sizeof(T)));
}

// The compiler cannot hoist what depends on this result, and so keeps fewer values in registers.
template <int GROUP_SIZE> __device__ inline uint32 reload_lane() {
  uint32 thread = threadIdx.x;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
  return thread % GROUP_SIZE;
}

template <class T> __device__ inline uint32 clamp_index(T index, uint32 maximum) {
  return index <= 0 ? 0 : uint64(index) > maximum ? maximum : uint32(index);
}

__device__ inline uint32 clamp_index(int32 index, uint32 maximum) {
  index = index < 0 ? 0 : index;
  return index > int32(maximum) ? maximum : index;
}

// A NaN operand gives NaN, and -0 is less than 0, so the order of the operands does not matter.
template <class T> __device__ inline bool is_less(T a, T b) {
  if constexpr (T(0.5) == 0 || T(0.5) == 1) return a < b;
  else return a < b || (a == b && signbit(a));
}

template <class T> __device__ inline T maximum(T a, T b) { return is_less(b, a) || a != a ? a : b; }
template <class T> __device__ inline T minimum(T a, T b) { return is_less(a, b) || a != a ? a : b; }

template <class From, class To> __device__ inline To saturate(From value, To lowest, To highest) {
  return value >= From(highest) ? highest : value > From(lowest) ? To(value) : value == value ? lowest : 0;
}

// Single instructions with the same results.
#if __CUDA_ARCH__ >= 800
__device__ inline int32 saturate(float value, int32, int32) { return __float2int_rz(value); }

__device__ inline float maximum(float a, float b) {
  asm("max.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ inline float minimum(float a, float b) {
  asm("min.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH) Vector { T items[WIDTH]; };

template <int WIDTH, class T> __device__ inline Vector<T, WIDTH> load_vector(const T* address) {
  return *(const Vector<T, WIDTH>*)address;
}

// The lanes of this thread's warp that belong to its group.
template <int GROUP_SIZE> __device__ inline uint32 get_group_mask() {
  if constexpr (GROUP_SIZE >= 32) return ~0u;
  else return ((1u << GROUP_SIZE) - 1) << (threadIdx.x / GROUP_SIZE * GROUP_SIZE);
}

template <int GROUP_SIZE> __device__ inline void sync_group() {
  if constexpr (GROUP_SIZE > 32) __syncthreads();
  else if constexpr (GROUP_SIZE > 1) __syncwarp(get_group_mask<GROUP_SIZE>());
}

// Returns `value` of lane `lane ^ distance`, where `distance` is less than 32.
template <int GROUP_SIZE, class T> __device__ inline T exchange_lanes(T value, int distance) {
  return T(__shfl_xor_sync(get_group_mask<GROUP_SIZE>(), +value, distance));
}

// Inserts update `id` into an open-addressing table, whose empty slots are ~0u, and returns the
// one update that represents `addresses[id]`. Callers depend only on which updates share one.
template <int SLOT_BITS>
__device__ inline uint32 find_representative(uint32* slots, const uint32* addresses, uint32 id) {
  const uint32 address = addresses[id];
  for (uint32 slot = address * 0x9E3779B9u >> (32 - SLOT_BITS);; slot = (slot + 1) % (1u << SLOT_BITS)) {
    const uint32 occupant = atomicCAS(&slots[slot], ~0u, id);
    if (occupant == ~0u) return id;
    if (addresses[occupant] == address) return occupant;
  }
}
