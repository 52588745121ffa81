// VERDICT: safe
// RULE: The last byte of a wide access must be in bounds too.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @vector_end(%out: memref<?xi32, 1>) workgroup(%lds: memref<129xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %x = vector.load %lds[%t] : memref<129xi32, 3>, vector<2xi32>
    vector.store %x, %out[%t] : memref<?xi32, 1>, vector<2xi32>
    gpu.return
  }
}
