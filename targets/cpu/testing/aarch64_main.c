/* Calls a generated `entry` once, with no C library, so that linking also shows
 * that the object needs only memcpy and memset.
 *
 * Standard input has an int64_t count and then, for each array, an int64_t size
 * and the bytes. The last array is the workspace. Standard output gets the int
 * status and the bytes of each array. */
#include <stddef.h>
#include <stdint.h>

enum { kRead = 63, kWrite = 64, kExit = 93, kMmap = 222, kMprotect = 226 };
enum { kPage = 65536, kMaxArrays = 1024 };

int entry(void* const* buffers, void* workspace, const void* context);

void* memcpy(void* to, const void* from, size_t size) {
  while (size-- > 0) ((char*)to)[size] = ((const char*)from)[size];
  return to;
}

void* memset(void* to, int value, size_t size) {
  while (size-- > 0) ((char*)to)[size] = (char)value;
  return to;
}

/* The emulated CPU has every feature. */
uint64_t getauxval(uint64_t key) { return key == 16 ? ~0ULL : 0; }

static int64_t System(int64_t call, int64_t a, int64_t b, int64_t c) {
  register int64_t x8 __asm__("x8") = call;
  register int64_t x0 __asm__("x0") = a;
  register int64_t x1 __asm__("x1") = b;
  register int64_t x2 __asm__("x2") = c;
  /* For mmap: private, anonymous, no file, no offset. */
  register int64_t x3 __asm__("x3") = 0x22;
  register int64_t x4 __asm__("x4") = -1;
  register int64_t x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0"
                   : "+r"(x0)
                   : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                   : "memory");
  return x0;
}

static void Transfer(int call, void* bytes, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const int64_t moved =
        System(call, call == kWrite, (int64_t)bytes + done, size - done);
    if (moved <= 0) System(kExit, 1, 0, 0);
    done += moved;
  }
}

/* Memory that ends where a page without access begins. */
static void* Guarded(int64_t size) {
  const int64_t usable = (size + kPage - 1) / kPage * kPage;
  const int64_t end = System(kMmap, 0, usable + kPage, 3) + usable;
  System(kMprotect, end, kPage, 0);
  return (void*)(end - size);
}

void _start(void) {
  static void* arrays[kMaxArrays];
  static int64_t sizes[kMaxArrays];
  int64_t count = 0;
  Transfer(kRead, &count, sizeof count);
  if (count > kMaxArrays) System(kExit, 1, 0, 0);
  for (int64_t i = 0; i < count; ++i) {
    Transfer(kRead, &sizes[i], sizeof sizes[i]);
    arrays[i] = Guarded(sizes[i]);
    Transfer(kRead, arrays[i], sizes[i]);
  }
  int status = entry(arrays, arrays[count - 1], NULL);
  Transfer(kWrite, &status, sizeof status);
  for (int64_t i = 0; i < count; ++i) Transfer(kWrite, arrays[i], sizes[i]);
  System(kExit, 0, 0, 0);
}
