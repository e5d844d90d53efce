#include <Python.h>

int scale(int x);

static PyObject * call_scale(PyObject * module, PyObject * args) {
    int x;
    return PyArg_ParseTuple(args, "i", &x) ? PyLong_FromLong(scale(x)) : NULL;
}

static PyMethodDef methods[] = { { "scale", call_scale, METH_VARARGS, NULL }, { NULL } };
static PyModuleDef module    = { PyModuleDef_HEAD_INIT, "scale_example", NULL, -1, methods };

PyMODINIT_FUNC PyInit_scale_example(void) {
    return PyModule_Create(&module);
}
