gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  gpu.func @transpose(%in: memref<?x16x16xf32>, %out: memref<?x16x16xf32>, %tiles: index)
      workgroup(%lds: memref<16x16xf32, 3>)
      kernel attributes {known_block_size = array<i32: 16, 16, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %x = gpu.thread_id x
    %y = gpu.thread_id y
    scf.for %i = %c0 to %tiles step %c1 {
      %v = memref.load %in[%i, %y, %x] : memref<?x16x16xf32>
      memref.store %v, %lds[%y, %x] : memref<16x16xf32, 3>
      gpu.barrier
      %w = memref.load %lds[%x, %y] : memref<16x16xf32, 3>
      memref.store %w, %out[%i, %y, %x] : memref<?x16x16xf32>
    }
    gpu.return
  }
}
