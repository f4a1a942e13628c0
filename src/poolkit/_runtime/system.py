"""What the operating system gives this process."""

import mmap

# Linux's number for the advice. A Python that was built against old headers has no name for it.
MADV_HUGEPAGE: int = getattr(mmap, "MADV_HUGEPAGE", 14)
