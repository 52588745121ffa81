// VERDICT: safe
// RULE: Buffer loads agree as other loads do, unless their cache policy makes them volatile.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @buffer_load(%in: !llvm.ptr<1>, %out: !llvm.ptr<1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %zero = arith.constant 0 : i32
    %stride = arith.constant 0 : i16
    %size = arith.constant 4 : i64
    %flags = arith.constant 159744 : i32
    %resource = rocdl.make.buffer.rsrc %in, %stride, %size, %flags : !llvm.ptr<1> to !llvm.ptr<8>
    %x = rocdl.raw.ptr.buffer.load %resource, %zero, %zero, 0 : i32
    llvm.store %v, %out : i32, !llvm.ptr<1>
    %c0 = arith.constant 0 : index
    memref.store %x, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
