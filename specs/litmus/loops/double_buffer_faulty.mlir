// VERDICT: race
// KIND: write-after-read
// RULE: Two buffers that take turns need one barrier an iteration.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @double_buffer(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<2x128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    scf.for %i = %c0 to %n step %c1 {
      %half = arith.remui %i, %c1 : index
      memref.store %v, %lds[%half, %t] : memref<2x128xi32, 3>
      gpu.barrier
      %x = memref.load %lds[%half, %peer] : memref<2x128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
