"""Calls as older programs write them, and keywords that only one name of an op has."""

import importlib

import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

pytestmark = pytest.mark.filterwarnings("ignore")

CALLS = """x.add(2,y); x.add(2,3); lib.sub(x,0.5,y); x.clone().add_(-0.1,y); x.clone().addcmul_(0.5,x,y)
lib.addcdiv(x,0.5,x,y); x.clone().addmm_(2,-3,x,y); x.addmm(2,x,y); lib.addmm(2,x,3,x,y); lib.addmm(2,x,x,y)
x[0].addmv(2,3,y,x[1]); lib.addr(2,x,3,x[0],y[0]); x.addbmm(2,3,x[None],y[None]); x.add(y[0,0].detach(),y)
x[None].baddbmm(2,3,x[None],y[None]); x.norm(2,1,True,lib.float64); lib.norm(x,1,0,False,None,lib.float64)
F.normalize(x,2,1,1e-12,None); lib.layer_norm(x,[3],y[0],y[1],0.1,False)
lib.group_norm(x,1,None,None,0.1,True)
lib.split(x,split_size_or_sections=2,dim=1); lib.split(tensor=x,split_size_or_sections=[1,2])
x.split_with_sizes(split_sizes=[1,2]); x.swapaxes(axis0=0,axis1=1); lib.isin(x,test_element=0)
lib.nn.Hardtanh(min_value=0,max_value=0.5)(x); F.linear(x.detach(),y.detach(),out=x.new_zeros(0))
F.avg_pool2d(x.detach()[None],2,out=x.new_zeros(0)); lib.from_dlpack(x.detach(),copy=True,device='cpu')
lib.nn.utils.get_total_norm([x.float()],dtype=lib.float64)
list(lib.nn.ParameterDict().fromkeys('ab',x.detach()).items())[1][1].detach()"""


def calling(call):
    return lambda lib, x, y: eval(call, {"lib": lib, "F": lib.nn.functional, "x": x, "y": y})


@pytest.mark.parametrize("call", CALLS.replace("\n", "; ").split("; "))
def test_an_older_form_gives_pytorchs_result(call):
    check(calling(call), values(3, 3), values(3, 3, seed=1))


@pytest.mark.parametrize("call", ["x.add(y,y)", "x.add(2,y,alpha=3)", "x.addmm(1,2,3,x,y)"])
def test_other_calls_are_still_refused(call):
    check_raises(calling(call), values(3, 3), values(3, 3, seed=1))


def test_the_warning_names_the_callers_line():
    with pytest.warns(UserWarning, match="pass alpha by keyword") as caught:
        davy.ones(1).add_(2, davy.ones(1))
    assert caught[0].filename == __file__


def test_the_functional_module_repeats_top_level_names():
    check(lambda lib, x: importlib.import_module(f"{lib.__name__}.functional").norm(x), values(3))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_recurrent_layers_as_functions(name, packed):
    def program(lib, x, h):
        layer = getattr(lib.nn, name.partition("_")[0].upper())(3, 2, 2, bidirectional=True).double()
        shared = (h, h * 2) if name == "lstm" else h, list(layer.parameters()), True, 2, 0.5, False, True
        if packed:
            return getattr(lib, name)(x.flatten(0, 1)[:5], lib.tensor([2, 2, 1]), *shared)
        return getattr(lib, name)(x, *shared, True)

    check(program, values(2, 4, 3), values(4, 2, 2))


@pytest.mark.parametrize("flag", [128, 0.2, 0, None])
def test_flags_that_go_by_their_truth(flag):
    def program(lib):
        x, w = lib.tensor([[[-1.0, 2.0]]]), lib.ones(1, requires_grad=True)
        pooled, copied = lib.nn.MaxPool1d(2, return_indices=flag)(x), x.clone()
        slope = lib.autograd.grad(w.exp(), w, create_graph=int(bool(flag)), retain_graph=1)[0]
        return pooled, lib.nn.ReLU(flag)(copied), copied, lib.nn.Dropout(0, flag)(x), slope.requires_grad

    assert_same(program(davy), program(torch))


def test_a_functional_call_with_several_dicts():
    def program(lib):
        lib.manual_seed(0)
        norm, weight = lib.nn.BatchNorm1d(2).eval(), lib.rand(2, requires_grad=True)
        out = lib.func.functional_call(
            norm, [{"weight": weight}, {"running_var": lib.rand(2)}], lib.rand(3, 2)
        )
        return out, lib.autograd.grad(out.sum(), weight)

    assert_same(program(davy), program(torch))


@pytest.mark.parametrize("lib", [davy, torch])
def test_likely_mistakes_are_warned_of(lib):
    weight = lib.ones(1, requires_grad=True)
    with pytest.warns(UserWarning, match="not a leaf"):
        assert (weight * 2).grad is None
    with pytest.warns(UserWarning, match=r"before `?optimizer.step"):
        lib.optim.lr_scheduler.StepLR(lib.optim.SGD([weight], 1), 1).step()
    with pytest.raises(TypeError):
        lib.optim.Adam([weight], lr="1e-3")
