"""The parts that schedules build their kernels from: reducers, stencils, lanes and tiles."""
