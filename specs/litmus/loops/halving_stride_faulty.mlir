// VERDICT: race
// RULE: Each step of a tree reduction reads what the step before wrote.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @halving_stride() workgroup(%lds: memref<256xi32, 3>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c128 = arith.constant 128 : index
    %t = gpu.thread_id x
    %last = scf.while (%stride = %c128) : (index) -> index {
      %more = arith.cmpi ugt, %stride, %c0 : index
      scf.condition(%more) %stride : index
    } do {
    ^step(%s: index):
      %active = arith.cmpi ult, %t, %s : index
      scf.if %active {
        %other = arith.addi %t, %s : index
        %x = memref.load %lds[%other] : memref<256xi32, 3>
        memref.store %x, %lds[%t] : memref<256xi32, 3>
      }
      %half = arith.shrui %s, %c1 : index
      scf.yield %half : index
    }
    gpu.return
  }
}
