// VERDICT: bounds
// KIND: out-of-bounds
// RULE: An access that leaves its buffer for some trip count is a fault.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @trip_count(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %t = gpu.thread_id x
    scf.for %i = %c0 to %n step %c1 {
      %x = memref.load %lds[%i] : memref<128xi32, 3>
      memref.store %x, %out[%t] : memref<?xi32, 1>
    }
    gpu.return
  }
}
