// nvrtc.py puts this before each source. The emulator has its own.
#define INLINE __device__ __forceinline__

INLINE void follow() {  // Let the next kernel start, and wait for the last. Only weights may be read before this.
#if OVERLAP
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}
