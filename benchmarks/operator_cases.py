"""The cases of the sweep: single operators by family, at sizes from the networks that use them.

A case is its operands and the nodes that make `y`. An operand is `name:type[sizes]`, float32 unless
it says otherwise. Those whose names start with x or i are fed, and all others are weights. A size
with a `?` is open in the open build. `<n` after the sizes draws the elements from [0, n), and
`=a,b` lists them.
"""

MAP = "x[1,64,96?,96?]"
ROWS = "x[4?,128?,768]"
SQUARE = "x[768?,768?]"
BYTES = "s[]=0.02 z:uint8[]=128"


def unary(*operators: str, operand: str = ROWS) -> dict[str, tuple[str, str]]:
    return {op.split("<")[0].lower(): (operand, f"y = {op}(x)") for op in operators}


def reduction(op: str, operand: str, axes: str) -> tuple[str, str]:
    return f"{operand} a:int64[{axes.count(',') + 1}]={axes}", f"y = {op}(x, a)"


def top_k(operand: str, k: int, axis: int = -1) -> tuple[str, str]:
    return f"{operand} k:int64[1]={k}", f"y, at = TopK<axis={axis}>(x, k)"


def resize(operand: str, mode: str, scale: float) -> tuple[str, str]:
    return f"{operand} s[4]=1,1,{scale},{scale}", f'y = Resize<mode="{mode}">(x, "", s)'


def suppression(boxes: int, classes: int, limit: int, least: float) -> tuple[str, str]:
    return (
        f"x[1,{boxes}?,4]<1 x2[1,{classes},{boxes}?]<1 m[4]=8,8,1,1 "
        f"k:int64[1]={limit} o[1]=0.5 t[1]={least}",
        "b = Mul(x, m) y = NonMaxSuppression<center_point_box=1>(b, x2, k, o, t)",
    )


def roi_align(operand: str, regions: int, attributes: str) -> tuple[str, str]:
    return (
        f"{operand} x2[{regions}?,4]<12 i:int64[{regions}?]<1 m[4]=0,0,12,12",
        f"r = Add(x2, m) y = RoiAlign<{attributes}>(x, r, i)",
    )


def convolution(operands: str, attributes: str, op: str = "Conv") -> tuple[str, str]:
    return operands, f"y = {op}<{attributes}>(x, w)"


FAMILIES: dict[str, dict[str, tuple[str, str]]] = {
    "elementwise": {
        **unary("Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "Softplus", "Elu", "Round"),
        "add": (f"{ROWS} x2[4?,128?,768]", "y = Add(x, x2)"),
        "divide": (f"{ROWS} x2[4?,128?,768]", "y = Div(x, x2)"),
        "divide_integers": ("x:int32[100000?]<99999 w:int32[]=7", "y = Div(x, w)"),
        "modulo": ("x:int64[100000?]<99999 x2:int64[]=91", "y = Mod(x, x2)"),
    },
    "functions": {
        **unary("Exp", "Erf", "Sin", "Cos", "Tan", "Atan", "Asin", "Sinh", operand="x[200000?]"),
        **unary("Log", "Sqrt", "Reciprocal", operand="x[200000?]<9"),
        "power": ("x[200000?]<9 x2[200000?]", "y = Pow(x, x2)"),
        "cube": ("x[200000?] w[]=3", "y = Pow(x, w)"),
    },
    "broadcast": {
        "bias": (f"{ROWS} w[768]", "y = Add(x, w)"),
        "channels": (f"{MAP} w[64,1,1]", "y = Mul(x, w)"),
        "outer": ("x[600?,1] x2[1,700?]", "y = Sub(x, x2)"),
        "short_rows": ("x[100000?,4] w[4]", "y = Mul(x, w)"),
        "short_columns": ("x[100000?,4] x2[100000?,1]", "y = Add(x, x2)"),
    },
    "cast": {
        "to_half": (ROWS, "y = Cast<to=10>(x)"),
        "from_half": ("x:float16[400000?]", "y = Cast<to=1>(x)"),
        "from_bytes": ("x:uint8[1,480?,640?,3]<256", "y = Cast<to=1>(x)"),
        "to_int64": ("x[400000?]<1000", "y = Cast<to=7>(x)"),
        "from_int64": ("x:int64[400000?]<1000", "y = Cast<to=1>(x)"),
    },
    "comparison": {
        "greater": (f"{ROWS} w[]=0.5", "y = Greater(x, w)"),
        "equal": ("x:int64[400000?]<4 x2:int64[400000?]<4", "y = Equal(x, x2)"),
        "and": ("x:bool[1000000?]<2 x2:bool[1000000?]<2", "y = And(x, x2)"),
    },
    "where": {
        "whole": (f"i:bool[4?,128?,768]<2 {ROWS} x2[4?,128?,768]", "y = Where(i, x, x2)"),
        "mask": ("i:bool[1,1,200?,200?]<2 x[1,12,200?,200?] w[]=-9", "y = Where(i, x, w)"),
        "triangle": (SQUARE, "y = Trilu(x)"),
    },
    "reduction": {
        "sum_last": reduction("ReduceSum", ROWS, "2"),
        "sum_middle": reduction("ReduceSum", ROWS, "1"),
        "sum_first": reduction("ReduceSum", ROWS, "0"),
        "sum_all": reduction("ReduceSum", ROWS, "0,1,2"),
        "sum_short": reduction("ReduceSum", "x[100000?,4]", "1"),
        "sum_to_short": reduction("ReduceSum", "x[100000?,4]", "0"),
        "mean_pixels": reduction("ReduceMean", MAP, "2,3"),
        "max_last": reduction("ReduceMax", "x[8400?,80]", "1"),
        "max_channels": reduction("ReduceMax", MAP, "1"),
        "length": reduction("ReduceL2", ROWS, "2"),
        "log_sum_exp": reduction("ReduceLogSumExp", ROWS, "2"),
    },
    "argmax": {
        "channels": ("x[1,21,160?,160?]", "y = ArgMax<axis=1>(x)"),
        "vocabulary": ("x[4?,50000]", "y = ArgMax<axis=1>(x)"),
        "classes": ("x[8400?,80]", "y = ArgMin<axis=1>(x)"),
    },
    "softmax": {
        "scores": ("x[12,197?,197?]", "y = Softmax(x)"),
        "channels": ("x[1,16,4,8400?]", "y = Softmax<axis=1>(x)"),
        "pairs": ("x[20000?,2]", "y = Softmax(x)"),
        "classes": ("x[3234?,21]", "y = Softmax(x)"),
        "log": ("x[8?,32000]", "y = LogSoftmax(x)"),
    },
    "norm": {
        "layer": (f"{ROWS} s[768] b[768]", "y = LayerNormalization(x, s, b)"),
        "instance": (f"{MAP} s[64] b[64]", "y = InstanceNormalization(x, s, b)"),
        "group": ("x[1,320,32?,32?] s[320] b[320]", "y = GroupNormalization<num_groups=32>(x,s,b)"),
        "batch": (f"{MAP} s[64] v[64]<1", "y = BatchNormalization(x, s, s, s, v)"),
        "local": ("x[1,96,27?,27?]", "y = LRN<size=5>(x)"),
    },
    "pool": {
        "max": (MAP, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
        "max_5x5": ("x[1,256,20?,20?]", "y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)"),
        "max_1d": ("x[1,64,8000?]", "y = MaxPool<kernel_shape=[4], strides=[4]>(x)"),
        "max_3d": ("x[1,16,16?,56?,56?]", "y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)"),
        "average": ("x[1,192,35?,35?]", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
        "average_2x2": (MAP, "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)"),
        "global": ("x[1?,2048,7?,7?]", "y = GlobalAveragePool(x)"),
    },
    "resize": {
        "nearest": resize("x[1,128,40?,40?]", "nearest", 2),
        "nearest_uneven": resize("x[1,64,60?,60?]", "nearest", 1.5),
        "linear_up": resize("x[1,21,40?,40?]", "linear", 4),
        "linear_down": resize("x[1,3,480?,640?]", "linear", 0.5),
        "cubic": resize("x[1,3,240?,320?]", "cubic", 0.75),
    },
    "pad": {
        mode: (f"{MAP} p:int64[8]=0,0,3,3,0,0,3,3", f'y = Pad<mode="{mode}">(x, p)')
        for mode in ("constant", "reflect", "edge")
    },
    "transpose": {
        "matrix": (SQUARE, "y = Transpose(x)"),
        "heads": ("x[4?,128?,12,64]", "y = Transpose<perm=[0,2,1,3]>(x)"),
        "keys": ("x[4?,128?,12,64]", "y = Transpose<perm=[0,2,3,1]>(x)"),
        "channels_last": (MAP, "y = Transpose<perm=[0,2,3,1]>(x)"),
        "colours_first": ("x[1,360?,480?,3]", "y = Transpose<perm=[0,3,1,2]>(x)"),
        "colours_last": ("x[1,3,360?,480?]", "y = Transpose<perm=[0,2,3,1]>(x)"),
        "depth_to_space": (MAP, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    },
    "concat": {
        "channels": (f"{MAP} x2[1,32,96?,96?]", "y = Concat<axis=1>(x, x2)"),
        "last": ("x[8400?,4] x2[8400?,80]", "y = Concat<axis=1>(x, x2)"),
        "pairs": ("x[100000?,1] x2[100000?,1]", "y = Concat<axis=1>(x, x2)"),
        "split": (ROWS, "y, y2, y3 = Split<axis=2, num_outputs=3>(x)"),
    },
    "slice": {
        "crop": (f"{MAP} s:int64[2]=4,4 e:int64[2]=-4,-4 a:int64[2]=2,3", "y = Slice(x, s, e, a)"),
        "strided": (
            f"{MAP} s:int64[2]=0,1 e:int64[2]=999,999 a:int64[2]=2,3 t:int64[2]=2,2",
            "y = Slice(x, s, e, a, t)",
        ),
        "reversed": (f"{ROWS} s:int64[1]=-1 e:int64[1]=-999", "y = Slice(x, s, e, s, s)"),
    },
    "expand": {
        "tile": ("x[100?,256] r:int64[2]=4,4", "y = Tile(x, r)"),
        "tile_short": ("x[100?,4] r:int64[2]=1,1000", "y = Tile(x, r)"),
        "heads": ("x[3,1,512?,64] s:int64[4]=1,4,1,1", "y = Expand(x, s)"),
        "last": ("x[4000?,1] s:int64[2]=1,100", "y = Expand(x, s)"),
    },
    "gather": {
        "rows": ("w[8000,384] i:int64[8?,128?]<8000", "y = Gather(w, i)"),
        "boxes": ("x[20000?,4] i:int64[6000?]<20000", "y = Gather(x, i)"),
        "columns": ("x[256?,1000] i:int64[500?]<1000", "y = Gather<axis=1>(x, i)"),
        "elements": ("x[256?,1000] i:int64[256?,1000]<1000", "y = GatherElements<axis=1>(x, i)"),
        "coordinates": ("x[100?,100?,32] i:int64[5000?,2]<100", "y = GatherND(x, i)"),
    },
    "scatter": {
        "rows": (
            "x[4000?,128] i:int64[500?,1]<4000 x2[500?,128]",
            'y = ScatterND<reduction="max">(x, i, x2)',
        ),
        "sums": (
            "x[1000?,64] i:int64[4000?,64]<1000 x2[4000?,64]",
            'y = ScatterElements<reduction="add">(x, i, x2)',
        ),
        "elements": (
            "x[256?,1000] i:int64[256?,100]<1000 x2[256?,100]",
            "y = ScatterElements<axis=1>(x, i, x2)",
        ),
    },
    "cumsum": {
        "down": (f"{SQUARE} a:int64[]=0", "y = CumSum(x, a)"),
        "along": (f"{SQUARE} a:int64[]=1", "y = CumSum(x, a)"),
        "mask": ("x:int64[8?,4096?]<2 a:int64[]=1", "y = CumSum(x, a)"),
    },
    "one_hot": {
        "classes": ("i:int64[4000?]<100 d:int64[]=100 v[2]=0,1", "y = OneHot(i, d, v)"),
        "pixels": ("i:int64[128?,128?]<21 d:int64[]=21 v[2]=0,1", "y = OneHot<axis=0>(i, d, v)"),
    },
    "nonzero": {
        "half": ("x:bool[100000?]<2", "y = NonZero(x)"),
        "few": ("x[2000?,90] t[]=0.99", "m = Greater(x, t) y = NonZero(m)"),
        "compress": ("x[20000?,8] i:bool[20000?]<2", "y = Compress<axis=0>(x, i)"),
    },
    "top_k": {
        "one": top_k("x[2000?,91]", 1),
        "experts": top_k("x[2000?,64]", 4),
        "classes": top_k("x[64?,1000]", 5),
        "vocabulary": top_k("x[4?,32000]", 50),
        "queries": top_k("x[1?,24000?]", 300),
        "proposals": top_k("x[1?,120000?]", 2000),
        "first_axis": top_k("x[1000?,128]", 10, 0),
        "sort": top_k("x[50000?]", 50000),
        "sort_rows": top_k("x[500?,64]", 64),
        "integers": top_k("x:int64[8?,8000?]<100000", 500),
        "unique": ("x:int64[20000?]<3000", "y, y2, y3, y4 = Unique(x)"),
    },
    "suppression": {
        "proposals": suppression(2000, 1, 2000, 0),
        "classes": suppression(8400, 80, 100, 0.995),
        "best": suppression(20000, 1, 100, 0),
    },
    "roi_align": {
        "boxes": roi_align(
            "x[1,256,50?,50?]", 30, "output_height=7, output_width=7, sampling_ratio=2"
        ),
        "masks": roi_align("x[1,64,50?,50?]", 30, "output_height=14, output_width=14"),
        "max": roi_align("x[1,64,50?,50?]", 30, 'output_height=7, output_width=7, mode="max"'),
    },
    "grid_sample": {
        "features": ("x[1,32,64?,64?] x2[1,64?,64?,2]", "y = GridSample(x, x2)"),
        "image": (
            "x[1,3,200?,200?] x2[1,200?,200?,2]",
            'y = GridSample<padding_mode="border">(x,x2)',
        ),
        "deformable": ("x[8,32,80?,80?] x2[8,300?,4,2]", "y = GridSample(x, x2)"),
        "nearest": ("x[1,32,64?,64?] x2[1,64?,64?,2]", 'y = GridSample<mode="nearest">(x, x2)'),
        "cubic": ("x[1,8,64?,64?] x2[1,64?,64?,2]", 'y = GridSample<mode="cubic">(x, x2)'),
        "volume": ("x[1,4,24?,24?,24?] x2[1,24?,24?,24?,3]", "y = GridSample(x, x2)"),
    },
    "dft": {
        "frames": ("x[100?,512?,1]", "y = DFT<onesided=1>(x)"),
        "long": ("x[1,65536?,2]", "y = DFT<inverse=1>(x)"),
        "prime": ("x[8?,1021?,2]", "y = DFT(x)"),
        "stft": ("x[1,8000?,1] s:int64[]=160 w[400]", "y = STFT(x, s, w)"),
    },
    "einsum": {
        "scores": ("x[8?,128?,64] x2[8?,128?,64]", 'y = Einsum<equation="bid,bjd->bij">(x, x2)'),
        "masks": ("x[1,100,64] x2[1,64,64?,64?]", 'y = Einsum<equation="bqc,bchw->bqhw">(x, x2)'),
        "dots": (f"{ROWS} x2[4?,128?,768]", 'y = Einsum<equation="bid,bid->bi">(x, x2)'),
    },
    "matmul": {
        "dense": ("x[128?,768] w[768,768]", "y = MatMul(x, w)"),
        "one_row": ("x[1?,1024] w[1024,2048]", "y = MatMul(x, w)"),
        "one_column": ("x[2048?,512] w[512,1]", "y = MatMul(x, w)"),
        "activations": ("x[384?,384?] x2[384?,384?]", "y = MatMul(x, x2)"),
        "transposed": ("x[256?,512] x2[300?,512]", "y = Gemm<transB=1>(x, x2)"),
        "batched": ("x[12,128?,128?] x2[12,128?,64]", "y = MatMul(x, x2)"),
        "tiny": ("x[5000?,4,4] x2[5000?,4,4]", "y = MatMul(x, x2)"),
    },
    "convolution": {
        "3x3": convolution("x[1,64,56?,56?] w[64,64,3,3]", "pads=[1,1,1,1]"),
        "1x1": convolution("x[1,256,28?,28?] w[128,256,1,1]", "group=1"),
        "first": convolution("x[1,3,224?,224?] w[32,3,3,3]", "pads=[1,1,1,1], strides=[2,2]"),
        "depthwise": convolution("x[1,144,56?,56?] w[144,1,3,3]", "pads=[1,1,1,1], group=144"),
        "grouped": convolution("x[1,256,28?,28?] w[256,8,3,3]", "pads=[1,1,1,1], group=32"),
        "dilated": convolution(
            "x[1,128,33?,33?] w[64,128,3,3]", "pads=[36,36,36,36], dilations=[36,36]"
        ),
        "1d": convolution("x[1,256,200?] w[256,256,5]", "pads=[2,2]"),
        "1d_dilated": convolution("x[1,32,8000?] w[32,32,7]", "pads=[9,9], dilations=[3]"),
        "1d_to_one": convolution("x[1,32,16000?] w[1,32,7]", "pads=[3,3]"),
        "1d_depthwise": convolution("x[1,256,400?] w[256,1,31]", "pads=[15,15], group=256"),
        "3d": convolution("x[1,16,8?,28?,28?] w[32,16,3,3,3]", "pads=[1,1,1,1,1,1]"),
    },
    "transposed_convolution": {
        "1d": convolution(
            "x[1,256,100?] w[256,128,16]", "strides=[8], pads=[4,4]", "ConvTranspose"
        ),
        "2x2": convolution("x[1,128,40?,40?] w[128,64,2,2]", "strides=[2,2]", "ConvTranspose"),
        "4x4": convolution(
            "x[1,256,16?,16?] w[256,64,4,4]", "strides=[2,2], pads=[1,1,1,1]", "ConvTranspose"
        ),
    },
    "recurrent": {
        "lstm": (
            "x[50?,1,256] w[2,1024,256] r[2,1024,256] b[2,2048]",
            'y = LSTM<hidden_size=256, direction="bidirectional">(x, w, r, b)',
        ),
        "lstm_small": (
            "x[500?,1,40] w[1,256,40] r[1,256,64] b[1,512]",
            "y = LSTM<hidden_size=64>(x, w, r, b)",
        ),
        "gru_batch": (
            "x[20?,16?,128] w[1,768,128] r[1,768,256] b[1,1536]",
            "y = GRU<hidden_size=256, linear_before_reset=1>(x, w, r, b)",
        ),
    },
    "quantize": {
        "quantize": (f"{ROWS} {BYTES}", "y = QuantizeLinear(x, s, z)"),
        "dequantize": (f"x:uint8[4?,128?,768]<256 {BYTES}", "y = DequantizeLinear(x, s, z)"),
        "dynamic": (ROWS, "y, y2, y3 = DynamicQuantizeLinear(x)"),
        "product": ("x:uint8[128?,768]<256 w:int8[768,768]<64", "y = MatMulInteger(x, w)"),
        "convolution": (
            f"x:uint8[1,64,28?,28?]<256 w:int8[64,64,3,3]<64 {BYTES} v:int8[]=0 t[]=9",
            "y = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, s, v, t, z)",
        ),
    },
}
