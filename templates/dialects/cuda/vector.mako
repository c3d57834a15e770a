## OpenCL's vectors as a C++ class. Every loop over lanes is unrolled, so a vector stays in registers.
<%text>
#define EACH_LANE _Pragma("unroll") for (int i = 0; i < N; ++i)

template <class T, int N> struct Lanes { union { T lane[N]; struct { T x, y, z, w; }; }; };
template <class T> struct Lanes<T, 2> { union { T lane[2]; struct { T x, y; }; }; };

// A comparison of vectors gives -1 or 0 in lanes of the same width.
template <int BYTES> struct Signed;
template <> struct Signed<1> { typedef signed char type; };
template <> struct Signed<2> { typedef short type; };
template <> struct Signed<4> { typedef int type; };
template <> struct Signed<8> { typedef long type; };

template <class T, int N> struct Vector;
template <class T, int N> __device__ T lane_of(Vector<T, N> vector, int i) { return vector[i]; }
template <class T> __device__ T lane_of(T scalar, int) { return scalar; }

#define ARITHMETIC(op) \
    friend __device__ Vector operator op(Vector a, Vector b) { EACH_LANE a[i] = a[i] op b[i]; return a; } \
    __device__ Vector &operator op##=(Vector b) { return *this = *this op b; }
#define SHIFT(op) template <class U> \
    friend __device__ Vector operator op(Vector a, U b) { EACH_LANE a[i] op##= shift_count(b, i); return a; }
#define COMPARISON(op) \
    friend __device__ Mask operator op(Vector a, Vector b) { Mask m; EACH_LANE m[i] = -(a[i] op b[i]); return m; }

// Its alignment lets the compiler load and store up to 16 bytes with one instruction.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector : Lanes<T, N> {
    typedef Vector<typename Signed<sizeof(T)>::type, N> Mask;

    Vector() = default;
    __device__ Vector(T all) { EACH_LANE this->lane[i] = all; }
    template <class A, class B, class... More> __device__ Vector(A a, B b, More... more) { fill<0>(a, b, more...); }

    __device__ T &operator[](int i) { return this->lane[i]; }
    __device__ const T &operator[](int i) const { return this->lane[i]; }
    template <int... I> __device__ const Vector<T, sizeof...(I)> lanes() const { return {this->lane[I]...}; }
    __device__ const auto lo() const { return half_from(0, 1); }
    __device__ const auto hi() const { return half_from(N / 2, 1); }
    __device__ const auto even() const { return half_from(0, 2); }
    __device__ const auto odd() const { return half_from(1, 2); }

    ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/) ARITHMETIC(%) ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^)
    SHIFT(<<) SHIFT(>>)
    COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)
    COMPARISON(&&) COMPARISON(||)
    friend __device__ Vector operator-(Vector a) { EACH_LANE a[i] = -a[i]; return a; }
    friend __device__ Vector operator~(Vector a) { EACH_LANE a[i] = ~a[i]; return a; }
    friend __device__ Mask operator!(Vector a) { return a == 0; }

private:
    template <int AT> __device__ void fill() { static_assert(AT == N, "the parts must fill the vector"); }
    template <int AT, class U, class... More> __device__ void fill(U scalar, More... more)
    {
        this->lane[AT] = scalar;
        fill<AT + 1>(more...);
    }
    template <int AT, int M, class... More> __device__ void fill(Vector<T, M> part, More... more)
    {
        EACH_LANE if (i < M) this->lane[AT + i] = part[i];
        fill<AT + M>(more...);
    }
    __device__ auto half_from(int first, int step) const
    {
        if constexpr (N == 2) {
            return this->lane[first];
        } else {
            Vector<T, N / 2> part;
            EACH_LANE if (i < N / 2) part[i] = this->lane[first + i * step];
            return part;
        }
    }
    template <class U> static __device__ int shift_count(U b, int i) { return lane_of(b, i) & (8 * sizeof(T) - 1); }
};
#undef ARITHMETIC
#undef SHIFT
#undef COMPARISON

// Extends a function of scalars to vectors. Its later arguments may stay scalars.
#define LANE_BY_LANE(f) template <class T, int N, class... More> __device__ auto f(Vector<T, N> a, More... more) { \
    Vector<decltype(f(a[0], lane_of(more, 0)...)), N> results; \
    EACH_LANE results[i] = f(a[i], lane_of(more, i)...); \
    return results; }
</%text>
