// VERDICT: race
// KIND: write-after-read
// RULE: A buffer index that the loop carries is followed through every iteration.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @carried_toggle(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<2x128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    %last = scf.for %i = %c0 to %n step %c1 iter_args(%half = %c0) -> index {
      memref.store %v, %lds[%half, %t] : memref<2x128xi32, 3>
      gpu.barrier
      %x = memref.load %lds[%half, %peer] : memref<2x128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
      %next = arith.ori %half, %c1 : index
      scf.yield %next : index
    }
    gpu.return
  }
}
